//! Finds out which services are alive.
//!
//! The bus lets only a service's own user subscribe to its heartbeats, so this connects once for each service, with the
//! credentials in the state folder. Under Compose the folder on the host has no such credentials, so it is unknown
//! whether any service is alive.

use std::{
    collections::BTreeMap,
    path::Path,
    pin::pin,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use berth_bus::{Bus, Role};
use berth_host::files;
use berth_install::{StateFolder, compose::bus::read_context};
use berth_model::DnsLabel;
use futures::StreamExt;

use crate::fleet::{Fleet, Membership};

/// Long enough to receive one heartbeat from each live replica. They send one every second.
const MIN_WAIT: Duration = Duration::from_millis(1200);
/// A replica that has been silent for this long counts as dead.
const TIMEOUT: Duration = Duration::from_secs(4);

struct LastHeartbeat {
    host: String,
    at: Instant,
}

type Replicas = BTreeMap<DnsLabel, LastHeartbeat>;

/// Subscriptions to the services' heartbeats. The default has none.
#[derive(Default)]
pub(crate) struct Heartbeats(Arc<Mutex<BTreeMap<Role, Replicas>>>);

impl Heartbeats {
    pub async fn start(state: &StateFolder) -> Self {
        let heartbeats = Self::default();
        for folder in files::entries(&state.path.join("services")) {
            let role = folder.file_name().and_then(|name| Role::parse(name.to_str()?));
            if let Some(role) = role.filter(|role| !matches!(role, Role::Watcher(_))) {
                // On an error the service stays out of the membership, and so counts as unknown rather than as down.
                let _ = heartbeats.subscribe(role, &folder.join("bus.json")).await;
            }
        }
        heartbeats
    }

    async fn subscribe(&self, role: Role, context: &Path) -> anyhow::Result<()> {
        let bus = Bus::connect(&read_context(context)?).await?;
        let (heartbeats, by_role) = (bus.beats(&role).await?, self.0.clone());
        by_role.lock().unwrap_or_else(PoisonError::into_inner).insert(role.clone(), Replicas::new());
        tokio::spawn(async move {
            let (mut heartbeats, _connection) = (pin!(heartbeats), bus);
            while let Some(beat) = heartbeats.next().await {
                let mut by_role = by_role.lock().unwrap_or_else(PoisonError::into_inner);
                let replicas = by_role.entry(role.clone()).or_default();
                // Forget replicas that died long ago, or the map would grow for as long as a dashboard runs.
                replicas.retain(|id, last| *id != beat.id && last.at.elapsed() < TIMEOUT * 100);
                if !beat.leaving {
                    replicas.insert(beat.id, LastHeartbeat { host: beat.host, at: Instant::now() });
                }
            }
        });
        Ok(())
    }

    /// The replicas that are alive now.
    pub fn membership(&self) -> Membership {
        let alive = |replicas: &Replicas| {
            let recent = replicas.iter().filter(|(_, last)| last.at.elapsed() < TIMEOUT);
            recent.map(|(id, last)| (id.clone(), last.host.clone())).collect()
        };
        let by_role = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        by_role.iter().map(|(role, replicas)| (role.clone(), alive(replicas))).collect()
    }

    /// Fills in the fleet's membership. A replica would look dead before its first heartbeat arrives, so this waits
    /// until all that are expected have sent one, or until the timeout.
    pub async fn wait_for_all(&self, fleet: &mut Fleet) {
        let started = Instant::now();
        loop {
            fleet.membership = self.membership();
            let waited = started.elapsed();
            if fleet.membership.is_empty() || waited > TIMEOUT || waited > MIN_WAIT && all_have_sent_heartbeats(fleet) {
                return;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

/// Whether every service, and every worker that has claimed a Cluster, has sent a heartbeat.
fn all_have_sent_heartbeats(fleet: &Fleet) -> bool {
    fleet.membership.values().all(|replicas| !replicas.is_empty())
        && fleet.workers().iter().all(|(key, worker)| fleet.is_alive(&worker.group, key.name()) != Some(false))
}
