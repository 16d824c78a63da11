//! Fills a [`Fleet`] from the bus, and keeps it up to date.

use std::{
    collections::BTreeSet,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context as _, ensure};
use berth_bus::{
    Bus,
    accounts::ADMIN,
    fetch::{Fetch, FetchError},
    tail::{Stored, Tail},
};
use berth_install::{StateFolder, compose::bus::read_context};
use berth_model::{DnsLabel, Kind};
use futures::future::join_all;

use crate::{
    fleet::{Fleet, Membership},
    heartbeats::Heartbeats,
};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const PROBE_INTERVAL: Duration = Duration::from_secs(3);

/// The admin's connection to the bus, and its read position in the `state` stream.
pub struct Source {
    pub(crate) bus: Bus,
    /// Whether the bus context came from the state folder. If it was given separately, the folder may belong to another
    /// installation, so its settings and credentials are not used.
    is_local: bool,
    /// The kinds to read; `None` for all.
    kinds: Option<Vec<Kind>>,
    /// The planes that should exist, including those whose watcher has never reported.
    planes: BTreeSet<DnsLabel>,
    /// `None` after an error, so that the next read starts from the beginning.
    tail: Option<Tail>,
    /// When the watchers were last probed.
    probed_at: Instant,
    heartbeats: Heartbeats,
}

/// The result of one read. Applying it is a separate step, so that a caller who shares the [`Fleet`] need not hold its
/// lock while waiting for the bus.
pub struct Update {
    /// Whether the stream was read from its beginning, so that this replaces the fleet's objects.
    is_relist: bool,
    messages: Vec<Stored>,
    /// The planes that were probed, each with the reason why its watcher cannot be reached, if it cannot.
    probes: Vec<(DnsLabel, Option<String>)>,
    membership: Membership,
}

impl Source {
    /// Connects with the given bus context, or else the state folder's, and reads some kinds or, for `None`, all.
    pub async fn open(
        state: &StateFolder,
        context: Option<&Path>,
        kinds: Option<Vec<Kind>>,
    ) -> anyhow::Result<(Self, Fleet)> {
        let is_local = context.is_none();
        let file = context.map_or_else(|| state.bus_context(), Path::to_owned);
        ensure!(
            !is_local || file.exists(),
            "{} holds no bus.json. Run `berth up`, set BERTH_DIR, or pass --bus",
            state.path.display()
        );
        let context = read_context(&file)?;
        ensure!(
            context.user == ADMIN,
            "only the bus user {ADMIN} may read all planes, and {} is for {}. Use `berth get`, `berth explain`, `berth publish`, or kubectl with your own kubeconfig",
            file.display(),
            context.user
        );
        let bus = Bus::connect(&context).await.context("is Berth running? `berth up` starts it")?;
        let settings = if is_local { state.read_settings()? } else { None };
        let planes = settings.into_iter().flat_map(|settings| settings.planes.into_keys());
        let mut source = Self {
            bus,
            is_local,
            kinds: kinds.map(|kinds| BTreeSet::from_iter(kinds.into_iter().chain([Kind::Plane])).into_iter().collect()),
            planes: planes.chain([DnsLabel::platform()]).collect(),
            tail: None,
            probed_at: Instant::now(),
            heartbeats: Heartbeats::default(),
        };
        let mut fleet = Fleet::default();
        source.read().await?.apply_to(&mut fleet);
        Ok((source, fleet))
    }

    /// Also tracks which services and workers are alive. This takes from one to four seconds. If this is not called, or
    /// the state folder lacks the services' credentials, it is unknown whether any of them is alive.
    pub async fn track_heartbeats(&mut self, state: &StateFolder, fleet: &mut Fleet) {
        if self.is_local {
            self.heartbeats = Heartbeats::start(state).await;
            self.heartbeats.wait_for_all(fleet).await;
        }
    }

    /// Waits briefly, and reads what has changed. While the bus is down, every plane counts as not synced.
    pub async fn next(&mut self) -> Update {
        tokio::time::sleep(POLL_INTERVAL).await;
        self.read().await.unwrap_or_else(|error| Update {
            is_relist: false,
            messages: vec![],
            probes: self.planes.iter().map(|plane| (plane.clone(), Some(error.to_string()))).collect(),
            membership: self.heartbeats.membership(),
        })
    }

    async fn read(&mut self) -> anyhow::Result<Update> {
        let is_relist = self.tail.is_none();
        let mut tail = match self.tail.take() {
            Some(tail) => tail,
            None => self.bus.tail(self.kinds.as_deref()).await?,
        };
        ensure!(self.bus.is_connected(), "the bus is away");
        let messages = tail.read().await?;
        self.tail = Some(tail);
        let reported = messages.iter().filter(|message| message.key.kind() == Kind::Plane);
        self.planes.extend(reported.map(|message| message.key.plane().clone()));
        let mut probes = Vec::new();
        if is_relist || self.probed_at.elapsed() > PROBE_INTERVAL {
            probes = join_all(self.planes.iter().map(|plane| self.probe_watcher(plane))).await;
            self.probed_at = Instant::now();
        }
        Ok(Update { is_relist, messages, probes, membership: self.heartbeats.membership() })
    }

    /// Checks that a plane's watcher runs, by asking for a Cluster's kubeconfig. A watcher refuses that at once,
    /// without calling its plane, so the probe is cheap and any answer will do.
    async fn probe_watcher(&self, plane: &DnsLabel) -> (DnsLabel, Option<String>) {
        let probe = Fetch { kind: Kind::Cluster.name().into(), kubeconfig: true, ..Fetch::default() };
        let is_unavailable =
            self.bus.fetch(plane, &DnsLabel::fixed(ADMIN), &probe).await.reason == Some(FetchError::Unavailable);
        (plane.clone(), is_unavailable.then(|| "its watcher does not answer".into()))
    }
}

impl Update {
    /// Returns whether anything has changed.
    pub fn apply_to(self, fleet: &mut Fleet) -> bool {
        let mut has_changed = self.is_relist || !self.messages.is_empty() || self.membership != fleet.membership;
        if self.is_relist {
            *fleet = Fleet::default();
        }
        fleet.membership = self.membership;
        self.messages.into_iter().for_each(|message| fleet.apply(message));
        for (plane, cause) in self.probes {
            has_changed |= fleet.set_unreachable(&plane, cause);
        }
        has_changed
    }
}
