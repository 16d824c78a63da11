//! Connects one plane to the bus, so that the other services need neither its address nor a credential for it.
//!
//! ```text
//!            ┌─ list, watch ─► mirror.rs ─ state stream ──────► every service's cache
//!  plane's   ├◄─ own RBAC ──── calls.rs ◄─ conditional writes ─ services, checked in permit.rs
//!  API server├◄─ user's RBAC ─ apply.rs ◄─ manifests ────────── users, each with a queue (users.rs)
//!            └◄─ user's RBAC ─ fetch.rs ◄─ reads ────────────── users
//! ```
//!
//! Users' events are parsed on the threads of `parsers.rs`, and `retries.rs` decides when to stop retrying one that
//! fails.
//!
//! `changes.rs` tells each user of the changes to their own requests.
//!
//! `rbac.rs` lists what the watcher itself may do in its plane. `permit.rs` narrows that for each service that calls
//! the watcher. The watcher impersonates each bus user, so the plane's own RBAC decides what they may do. `audit/`
//! records the services' writes in the audit log.

mod apply;
mod audit;
mod batching;
mod calls;
mod changes;
mod fetch;
mod groups;
mod mirror;
mod parsers;
mod permit;
mod private;
pub mod rbac;
mod refusal;
mod retries;
mod secrets;
mod traces;
mod users;
mod watcher;

use std::{sync::Mutex, time::Duration};

use batching::Batching;
use berth_kube::{Api, Discovery};
use berth_model::DnsLabel;
use berth_runtime::{Health, Service};
use parsers::Parsers;
use tokio::sync::watch;
use watcher::Watcher;

pub use mirror::retire;
pub use secrets::credential_name;

/// How long a watcher spends on finishing the audit log at shutdown. The next leader handles whatever is left.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

/// Serves one plane until the process is told to stop. Of several replicas, one leads and the others stand by.
pub async fn run(service: Service, plane: DnsLabel, api: Api, stream_replicas: usize) -> anyhow::Result<()> {
    run_renewing(service, plane, watch::channel(api).1, stream_replicas).await
}

/// Like [`run`], for a connection that is replaced when its credential is renewed. Each call to the plane uses the
/// latest value of `api`.
pub async fn run_renewing(
    service: Service,
    plane: DnsLabel,
    api: watch::Receiver<Api>,
    stream_replicas: usize,
) -> anyhow::Result<()> {
    let member = service.join_leader_election().await?;
    let mut replica = member.membership();
    let Service { bus, health, .. } = service;
    let watcher = Watcher {
        published: health.metric("facts", "States and tombstones published"),
        events: health.metric("events", "Users' events handled"),
        discovery: Discovery::default(),
        parsers: Parsers::start()?,
        groups: Mutex::default(),
        user_namespaces: watch::Sender::default(),
        traces: Mutex::default(),
        batching: Batching::new(),
        ledger: audit::Ledger::default(),
        plane,
        api,
        bus,
        health,
        stream_replicas,
    };
    let mut archivist = watcher.plane.is_platform().then(|| audit::Archivist::new(&watcher));
    let work = async {
        loop {
            if !replica.wait_for(|replica| replica.informed).await?.leading {
                watcher.health.set_ready(Health::STATE, Ok(()));
                replica.wait_for(|replica| replica.leading).await?;
            }
            tokio::select! {
                result = watcher.lead(archivist.as_mut()) => result?,
                result = replica.wait_for(|replica| !replica.leading) => drop(result?),
            }
            watcher.ledger.change(audit::LedgerState::end_term);
            watcher.health.set_ready(audit::Archivist::CHECK, Ok(()));
        }
    };
    let result = tokio::select! {
        result = member.until_stopped(work) => result,
        never = watcher.store_entries() => match never {},
    };
    if watcher.ledger.read(|state| state.is_loaded) {
        let finish = async {
            watcher.close_journal().await;
            if let Some(archivist) = &mut archivist {
                archivist.finish().await;
            }
        };
        let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, finish).await;
    }
    result
}

impl Watcher {
    async fn lead(&self, archivist: Option<&mut audit::Archivist<'_>>) -> anyhow::Result<()> {
        tokio::select! {
            never = self.maintain_journal() => match never {},
            never = self.resolve_doubts() => match never {},
            Some(never) = async { Some(archivist?.run().await) } => match never {},
            () = self.mirror() => Ok(()),
            () = self.ensure_streams(), if self.plane.is_platform() => Ok(()),
            () = self.serve_users() => Ok(()),
            result = self.serve_calls() => result,
            result = self.serve_fetches() => result,
        }
    }

    /// Creates the shared streams again if they are lost. The mirror notices when the state stream is gone, but nothing
    /// else would notice the loss of the results or the audit log.
    async fn ensure_streams(&self) {
        loop {
            tokio::time::sleep(Duration::from_secs(20)).await;
            let _ = self.bus.ensure_shared_streams(self.stream_replicas).await;
        }
    }
}
