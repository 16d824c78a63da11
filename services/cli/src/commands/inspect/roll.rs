//! Which services are alive. Only a role may hear its own heartbeats, so this takes the state folder's credentials
//! for each; where it has none, as under Compose, nothing is known.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use berth_bus::{Bus, Role};
use berth_host::files;
use berth_model::DnsLabel;
use futures::StreamExt;

use super::fleet::{Fleet, Roll};
use berth_install::{Home, compose::bus::read_context};

/// Replicas beat once a second.
const ONE_ROUND: Duration = Duration::from_millis(1200);
const SILENCE: Duration = Duration::from_secs(4);

type Heard = BTreeMap<Role, BTreeMap<DnsLabel, (String, Instant)>>;

#[derive(Default)]
pub struct Listener(Arc<Mutex<Heard>>);

impl Listener {
    pub async fn start(home: &Home) -> Self {
        let listener = Self::default();
        for folder in files::entries(&home.folder.join("services")) {
            let role = folder.file_name().and_then(|name| Role::parse(name.to_str()?));
            if let Some(role) = role.filter(|role| !matches!(role, Role::Watcher(_))) {
                // A role that cannot be heard stays out of the roll, and so counts as unknown.
                let _ = listener.hear(role, &folder.join("bus.json")).await;
            }
        }
        listener
    }

    async fn hear(&self, role: Role, context: &std::path::Path) -> anyhow::Result<()> {
        let bus = Bus::connect(&read_context(context)?).await?;
        let (beats, heard) = (bus.beats(&role).await?, self.0.clone());
        heard.lock().unwrap_or_else(PoisonError::into_inner).insert(role.clone(), BTreeMap::new());
        tokio::spawn(async move {
            let (mut beats, _connection) = (pin!(beats), bus);
            while let Some(beat) = beats.next().await {
                let mut heard = heard.lock().unwrap_or_else(PoisonError::into_inner);
                let replicas = heard.entry(role.clone()).or_default();
                replicas.retain(|id, (_, last)| *id != beat.id && last.elapsed() < SILENCE * 100);
                replicas.extend((!beat.leaving).then(|| (beat.id, (beat.host, Instant::now()))));
            }
        });
        Ok(())
    }

    pub fn roll(&self) -> Roll {
        let alive = |replicas: &BTreeMap<DnsLabel, (String, Instant)>| {
            let recent = replicas.iter().filter(|(_, (_, last))| last.elapsed() < SILENCE);
            recent.map(|(id, (host, _))| (id.clone(), host.clone())).collect()
        };
        let heard = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        heard.iter().map(|(role, replicas)| (role.clone(), alive(replicas))).collect()
    }

    /// Listens until every role and every worker with a claim has been heard, or has had its time.
    pub async fn call(&self, fleet: &mut Fleet) {
        let started = Instant::now();
        loop {
            fleet.roll = self.roll();
            let is_complete = || {
                let is_heard = |(key, worker): (&berth_model::Key, &super::fleet::Worker)| {
                    fleet.is_alive(&worker.group, key.name()) != Some(false)
                };
                fleet.roll.values().all(|replicas| !replicas.is_empty()) && fleet.workers().iter().all(is_heard)
            };
            if fleet.roll.is_empty() || started.elapsed() > SILENCE || started.elapsed() > ONE_ROUND && is_complete() {
                return;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}
