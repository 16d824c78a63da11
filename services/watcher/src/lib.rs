//! The only service that reaches its plane.
//!
//! It mirrors the plane into the `state` stream, makes the other services' conditional writes, applies users' events
//! and answers their reads.

mod apply;
mod calls;
mod fetch;
mod groups;
mod mirror;
mod pace;
mod permit;
pub mod rbac;
mod secrets;
mod traces;
mod users;

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use berth_bus::Bus;
use berth_kube::{Api, Discovery};
use berth_model::Label;
use berth_runtime::{Counter, Health, Service};
use groups::Groups;
pub use mirror::retire;
use pace::Pace;
pub use secrets::credential_name;
use tokio::sync::watch;
use traces::Traces;

struct Watcher {
    plane: Label,
    /// Replaced when its credential is renewed.
    api: watch::Receiver<Api>,
    bus: Bus,
    health: Health,
    stream_replicas: usize,
    discovery: Discovery,
    /// `None` while the plane is not synced.
    groups: Mutex<Option<Groups>>,
    traces: Mutex<Traces>,
    pace: Pace,
    facts: Counter,
    events: Counter,
}

/// Serves one plane until the process is told to stop. Of several replicas, one leads and the others stand by.
pub async fn run(service: Service, plane: Label, api: Api, stream_replicas: usize) -> anyhow::Result<()> {
    run_renewing(service, plane, watch::channel(api).1, stream_replicas).await
}

/// Like [`run`], making each call through the latest connection.
pub async fn run_renewing(
    service: Service,
    plane: Label,
    api: watch::Receiver<Api>,
    stream_replicas: usize,
) -> anyhow::Result<()> {
    let member = service.stand_for_leader().await?;
    let mut standing = member.standing();
    let Service { bus, health, .. } = service;
    let watcher = Watcher {
        facts: health.metric("facts", "States and tombstones published"),
        events: health.metric("events", "Users' events handled"),
        discovery: Discovery::default(),
        groups: Mutex::default(),
        traces: Mutex::default(),
        pace: Pace::new(),
        plane,
        api,
        bus,
        health,
        stream_replicas,
    };
    let work = async {
        loop {
            if !standing.wait_for(|standing| standing.informed).await?.leading {
                watcher.health.set_ready(Health::STATE, Ok(()));
                standing.wait_for(|standing| standing.leading).await?;
            }
            tokio::select! {
                result = watcher.lead() => result?,
                result = standing.wait_for(|standing| !standing.leading) => drop(result?),
            }
        }
    };
    member.until_stopped(work).await
}

impl Watcher {
    async fn lead(&self) -> anyhow::Result<()> {
        tokio::select! {
            () = self.mirror() => Ok(()),
            () = self.keep_streams(), if self.plane.is_platform() => Ok(()),
            () = self.serve_users() => Ok(()),
            result = self.serve_calls() => result,
            result = self.serve_fetches() => result,
        }
    }

    /// The mirror notices the loss of its own stream, and nothing else would that of the results or the audit log.
    async fn keep_streams(&self) {
        loop {
            tokio::time::sleep(Duration::from_secs(20)).await;
            let _ = self.bus.ensure_shared_streams(self.stream_replicas).await;
        }
    }

    fn api(&self) -> Api {
        self.api.borrow().clone()
    }

    fn traces(&self) -> MutexGuard<'_, Traces> {
        self.traces.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn groups(&self) -> MutexGuard<'_, Option<Groups>> {
        self.groups.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
