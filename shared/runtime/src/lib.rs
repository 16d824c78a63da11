//! What every service needs around its decisions: queueing, back-off, leases, health, metrics and shutdown.
//!
//! A deciding service is a [`berth_model::Planner`] and one line: `service.lead(planner).await`.

mod backoff;
mod controller;
mod health;
mod listen;
mod otlp;
mod roster;
mod span;
mod writer;

use std::{convert::Infallible, net::SocketAddr, time::Duration};

pub use backoff::Backoff;
use berth_bus::{Bus, Context, Role};
use berth_model::{Label, Planner};
pub use controller::Controller;
pub use health::{Counter, Gauge, Health};
pub use listen::accept;
pub use roster::{Member, Peer, Standing};
pub use span::Span;
use tokio::signal::unix::{SignalKind, signal};

/// How many heartbeats a leader may miss before a standby takes over.
const LEADER_PATIENCE: u32 = 5;

/// One process of one service.
#[derive(Clone)]
pub struct Service {
    /// Its connection.
    pub bus: Bus,
    /// Who it is.
    pub role: Role,
    /// What it reports about itself.
    pub health: Health,
}

impl Service {
    /// Serves the health endpoints, and waits for the bus.
    pub async fn start(role: Role, context: &Context, listen: Option<SocketAddr>) -> anyhow::Result<Self> {
        let health = Health::default();
        // The variable may be meant for another program.
        if let Err(fault) = otlp::start(&role, &health) {
            tracing::warn!("no spans are exported: {fault:#}");
        }
        if let Some(address) = listen {
            health.serve(address).await?;
        }
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
        loop {
            match Bus::connect(context).await {
                Ok(bus) => return Ok(Self { bus, role, health }),
                Err(fault) => {
                    tracing::warn!("{fault:#}");
                    health.set_ready(Health::STATE, Err(format!("{fault:#}")));
                }
            }
            tokio::time::sleep(backoff.fail()).await;
        }
    }

    /// Joins the replicas of this role, of which one leads.
    pub async fn stand_for_leader(&self) -> anyhow::Result<Member> {
        let id: Label = uuid::Uuid::new_v4().to_string().parse()?;
        Member::join(self, id, String::new(), LEADER_PATIENCE).await
    }

    /// Runs a planner until the process is told to stop. Standbys keep their cache and plan nothing.
    pub async fn lead<P: Planner<Job = Infallible>>(&self, planner: P) -> anyhow::Result<()> {
        let member = self.stand_for_leader().await?;
        let controller = Controller::new(self, planner);
        let updates = self.bus.follow(None, P::READS);
        let work =
            controller.run(updates, member.standing(), |standing| standing.leading, |job| async move { match job {} });
        member.until_stopped(work).await
    }
}

/// Resolves at SIGTERM or SIGINT, with the signal's number. From this call on, neither ends the process by itself.
pub fn stop_signal() -> std::io::Result<impl Future<Output = i32> + use<>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => SignalKind::terminate().as_raw_value(),
            _ = interrupt.recv() => SignalKind::interrupt().as_raw_value(),
        }
    })
}
