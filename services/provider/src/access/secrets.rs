//! Notices when a request's kubeconfig Secret has been deleted, and has it issued again.
//!
//! This polls, slowly. A watch would need the right to list a plane's Secrets, which no watcher has.

use std::{sync::Arc, time::Duration};

use berth_model::{Op, Readiness, Reason, Write, kinds::*};
use chrono::Utc;
use tokio::time::{sleep, timeout};

use crate::{plan::Term, worker::Worker};

const BETWEEN_ROUNDS: Duration = Duration::from_secs(5);
const BETWEEN_READS: Duration = Duration::from_millis(100);
const PLANE_TIMEOUT: Duration = Duration::from_secs(1);

impl Worker {
    pub(crate) async fn poll_secrets(&self) -> anyhow::Result<()> {
        loop {
            sleep(BETWEEN_ROUNDS).await;
            let delivered: Vec<Arc<Access>> = self.controller.read(|view| {
                let clusters = view.find::<ClusterSpec>(Term::Owned);
                let accesses =
                    clusters.flat_map(|cluster| view.find::<AccessSpec>(Term::AccessesTo(cluster.meta.uid.clone())));
                accesses
                    .filter(|access| {
                        access.status.is_ready()
                            && access.status.detail.secret_name.is_some()
                            && !access.meta.is_deleting()
                    })
                    .cloned()
                    .collect()
            });
            // A plane that times out is skipped for the rest of the round, or its requests would delay all others.
            let mut unreachable_planes = Vec::new();
            for access in delivered {
                let Some(request) =
                    access.request_key().filter(|request| !unreachable_planes.contains(request.plane()))
                else {
                    continue;
                };
                match timeout(
                    PLANE_TIMEOUT,
                    self.controller.write([Write::new(&request, Op::FindDelivered(access.spec.request.uid.clone()))]),
                )
                .await
                {
                    Ok(Ok(found)) if found.name.is_none() => {
                        let status = Readiness::reconciling(
                            phase::PENDING,
                            Reason::Repairing,
                            "its Secret was deleted, and is being made again",
                        );
                        let _ = self.controller.write(access.set_conditions(&status, Utc::now())).await;
                    }
                    Ok(_) => {}
                    Err(_) => unreachable_planes.push(request.plane().clone()),
                }
                sleep(BETWEEN_READS).await;
            }
        }
    }
}
