//! Notices a kubeconfig Secret that has been deleted.
//!
//! A watch would need the right to list a plane's Secrets, which watchers do not have. So the worker asks, slowly.

use std::{sync::Arc, time::Duration};

use berth_model::{Op, Verdict, Write, kinds::*};
use chrono::Utc;
use tokio::time::{sleep, timeout};

use crate::{Worker, plan::Term};

const BETWEEN_ROUNDS: Duration = Duration::from_secs(5);
const BETWEEN_READS: Duration = Duration::from_millis(100);
const PLANE_PATIENCE: Duration = Duration::from_secs(1);

impl Worker {
    pub(crate) async fn watch_secrets(&self) -> anyhow::Result<()> {
        loop {
            sleep(BETWEEN_ROUNDS).await;
            let delivered: Vec<Arc<Access>> = self.controller.read(|view| {
                let clusters = view.find::<ClusterSpec>(Term::Owned(self.me.id.to_string()));
                let accesses = clusters.flat_map(|cluster| view.find::<AccessSpec>(Term::On(cluster.meta.uid.clone())));
                accesses
                    .filter(|access| {
                        access.status.is_ready()
                            && access.status.detail.secret_name.is_some()
                            && !access.meta.is_deleting()
                    })
                    .cloned()
                    .collect()
            });
            let mut silent_planes = Vec::new();
            for access in delivered {
                let Some(request) = access.request_key().filter(|request| !silent_planes.contains(request.plane()))
                else {
                    continue;
                };
                match timeout(
                    PLANE_PATIENCE,
                    self.controller.write([Write::new(&request, Op::FindDelivered(access.spec.request.uid.clone()))]),
                )
                .await
                {
                    Ok(Ok(found)) if found.name.is_none() => {
                        let verdict = Verdict::working(
                            phase::PENDING,
                            "Repairing",
                            "its Secret was deleted, and is being made again",
                        );
                        let _ = self.controller.write(access.say(&verdict, Utc::now())).await;
                    }
                    Ok(_) => {}
                    Err(_) => silent_planes.push(request.plane().clone()),
                }
                sleep(BETWEEN_READS).await;
            }
        }
    }
}
