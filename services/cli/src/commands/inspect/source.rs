//! Fills a [`Fleet`] from the bus, and keeps it up to date.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context as _, ensure};
use berth_bus::{
    Bus,
    accounts::ADMIN,
    fetch::{Fetch, Miss},
    tail::Tail,
};
use berth_model::{DnsLabel, Kind};
use futures::future::join_all;

use super::{
    fleet::{Fleet, title},
    roll::Listener,
};
use crate::ui;
use berth_install::{Home, compose::bus::read_context};

const POLL: Duration = Duration::from_millis(200);
const CHECK_WATCHERS: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct SourceArgs {
    /// The admin's bus context [default: bus.json in the state folder]
    #[arg(long, env = "BERTH_BUS", value_name = "FILE")]
    bus: Option<PathBuf>,
}

pub struct Source {
    pub bus: Bus,
    /// `None` for all.
    kinds: Option<Vec<Kind>>,
    /// The planes that should be there, even if they have never reported.
    expected: BTreeSet<DnsLabel>,
    /// `None` after a fault: everything is read again.
    tail: Option<Tail>,
    checked: Instant,
}

/// What was read, to be given to a [`Fleet`] without waiting.
pub struct News {
    is_whole: bool,
    stored: Vec<berth_bus::tail::Stored>,
    doubts: Vec<(DnsLabel, Option<String>)>,
}

impl SourceArgs {
    /// Reads some kinds, or all.
    pub async fn open(&self, home: &Home, kinds: Option<Vec<Kind>>) -> anyhow::Result<(Source, Fleet)> {
        let file = self.bus.clone().unwrap_or_else(|| home.bus_context());
        ensure!(
            self.bus.is_some() || file.exists(),
            "{} holds no bus.json. Run `berth up`, set BERTH_DIR, or pass --bus",
            home.folder.display()
        );
        let context = read_context(&file)?;
        ensure!(
            context.user == ADMIN,
            "only the bus user {ADMIN} may read all planes, and {} is for {}. Use `berth publish` (with --delete to delete), or kubectl with your own kubeconfig",
            file.display(),
            context.user
        );
        let bus = Bus::connect(&context).await.context("is Berth running? `berth up` starts it")?;
        let settings = if self.bus.is_none() { home.read_settings()? } else { None };
        let expected = settings.into_iter().flat_map(|settings| settings.planes.into_keys());
        let mut source = Source {
            bus,
            kinds: kinds.map(|kinds| BTreeSet::from_iter(kinds.into_iter().chain([Kind::Plane])).into_iter().collect()),
            expected: expected.chain([DnsLabel::platform()]).collect(),
            tail: None,
            checked: Instant::now(),
        };
        let mut fleet = Fleet::default();
        source.read().await?.tell(&mut fleet);
        Ok((source, fleet))
    }

    /// Hears the services' heartbeats, if the state folder has their credentials.
    pub async fn listen(&self, home: &Home) -> Listener {
        if self.bus.is_some() { Listener::default() } else { Listener::start(home).await }
    }
}

impl Source {
    async fn read(&mut self) -> anyhow::Result<News> {
        let is_whole = self.tail.is_none();
        let mut tail = match self.tail.take() {
            Some(tail) => tail,
            None => self.bus.tail(self.kinds.as_deref()).await?,
        };
        ensure!(self.bus.is_connected(), "the bus is away");
        let stored = tail.read().await?;
        self.tail = Some(tail);
        let markers = stored.iter().filter(|stored| stored.key.kind() == Kind::Plane);
        self.expected.extend(markers.map(|marker| marker.key.plane().clone()));
        let mut doubts = Vec::new();
        if is_whole || self.checked.elapsed() > CHECK_WATCHERS {
            doubts = join_all(self.expected.iter().map(|plane| self.check_watcher(plane))).await;
            self.checked = Instant::now();
        }
        Ok(News { is_whole, stored, doubts })
    }

    /// Asks for something that a watcher refuses without a call to its plane.
    async fn check_watcher(&self, plane: &DnsLabel) -> (DnsLabel, Option<String>) {
        let probe = Fetch { kind: Kind::Cluster.name().into(), kubeconfig: true, ..Fetch::default() };
        let is_silent = self.bus.fetch(plane, &DnsLabel::fixed(ADMIN), &probe).await.reason == Some(Miss::Unavailable);
        (plane.clone(), is_silent.then(|| "its watcher does not answer".into()))
    }

    /// What has happened after a short wait. While the bus is away, every plane counts as not synced.
    pub async fn next(&mut self) -> News {
        tokio::time::sleep(POLL).await;
        self.read().await.unwrap_or_else(|error| News {
            is_whole: false,
            stored: vec![],
            doubts: self.expected.iter().map(|plane| (plane.clone(), Some(error.to_string()))).collect(),
        })
    }
}

impl News {
    /// Returns whether anything has changed.
    pub fn tell(self, fleet: &mut Fleet) -> bool {
        let mut has_changed = self.is_whole || !self.stored.is_empty();
        if self.is_whole {
            let roll = std::mem::take(&mut fleet.roll);
            *fleet = Fleet::default();
            fleet.roll = roll;
        }
        self.stored.into_iter().for_each(|stored| fleet.take(stored));
        for (plane, cause) in self.doubts {
            has_changed |= fleet.doubt(&plane, cause);
        }
        has_changed
    }
}

/// Says once on stderr what makes the output incomplete, and when that is over.
#[derive(Default)]
pub struct Caveats(BTreeSet<String>);

impl Caveats {
    pub fn say(&mut self, fleet: &Fleet, only: Option<&DnsLabel>) {
        let mut planes = fleet.planes();
        planes.insert(DnsLabel::platform());
        let outages = planes.iter().filter(|plane| only.is_none_or(|only| only == *plane)).filter_map(|plane| {
            let cause = fleet.outage(plane)?;
            Some(format!("plane {plane} is not synced, so its objects may be missing or out of date: {cause}"))
        });
        let garbled = fleet.graph.garbled().iter().map(|key| format!("the state of {} does not parse", title(key)));
        let caveats: BTreeSet<String> = outages.chain(garbled.take(10)).collect();
        caveats.difference(&self.0).for_each(ui::waiting);
        if caveats.is_empty() && !self.0.is_empty() {
            ui::done("all planes are synced");
        }
        self.0 = caveats;
    }
}
