//! Starting a service's process.

use std::{net::SocketAddr, time::Duration};

use berth_bus::{Bus, Context, Role};

use crate::{Backoff, Health, otlp};

/// One process of one service.
#[derive(Clone)]
pub struct Service {
    /// Its connection to NATS.
    pub bus: Bus,
    /// Its identity on the bus, which decides what it may read and write.
    pub role: Role,
    /// Its readiness and metrics.
    pub health: Health,
}

impl Service {
    /// Serves the health endpoints on `listen`, then retries until it is connected to the bus. Until then, `/readyz`
    /// reports the connection error.
    pub async fn start(role: Role, context: &Context, listen: Option<SocketAddr>) -> anyhow::Result<Self> {
        let health = Health::default();
        // Not fatal: the `OTEL_…` variables may have been set for another program, in a form that Berth does not read.
        if let Err(error) = otlp::start(&role, &health) {
            tracing::warn!("no spans are exported: {error:#}");
        }
        if let Some(address) = listen {
            health.serve(address).await?;
        }
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
        loop {
            match Bus::connect(context).await {
                Ok(bus) => return Ok(Self { bus, role, health }),
                Err(error) => {
                    tracing::warn!("{error:#}");
                    health.set_ready(Health::STATE, Err(format!("{error:#}")));
                }
            }
            tokio::time::sleep(backoff.fail()).await;
        }
    }
}
