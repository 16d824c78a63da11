//! Serves a queue of events for each bus user who is listed in the plane's ClusterRole of bus users. Each user has
//! their own queue, so that one user's slow event delays nobody else's.

use std::{collections::BTreeSet, convert::Infallible, pin::pin, time::Duration};

use anyhow::Context as _;
use berth_kube::{Resource, Watched};
use berth_model::DnsLabel;
use berth_runtime::{Backoff, Health};
use futures::{
    StreamExt,
    future::{AbortHandle, abortable},
    stream::FuturesUnordered,
};
use tokio::time::sleep;

use crate::{rbac, watcher::Watcher};

/// One named check in the service's readiness. The service is not ready until the check is marked ready. Dropping the
/// check clears it, or a removed user's queue could keep the service unready for ever.
struct ReadinessCheck<'a>(&'a Health, String);

impl<'a> ReadinessCheck<'a> {
    fn new(health: &'a Health, name: String) -> Self {
        health.set_ready(&name, Err("starting".into()));
        Self(health, name)
    }

    fn mark_ready(&self) {
        self.0.set_ready(&self.1, Ok(()));
    }

    async fn retry_forever<Attempt: Future<Output = anyhow::Result<Infallible>>>(&self, attempt: impl Fn() -> Attempt) {
        let (mut backoff, mut last) = (Backoff::new(Duration::from_millis(100), Duration::from_secs(1)), String::new());
        loop {
            let Err(error) = attempt().await;
            let error = format!("{error:#}");
            if error != last {
                tracing::warn!("{}: {error}", self.1);
            }
            self.0.set_ready(&self.1, Err(error.clone()));
            last = error;
            sleep(backoff.fail()).await;
        }
    }
}

impl Drop for ReadinessCheck<'_> {
    fn drop(&mut self) {
        self.mark_ready();
    }
}

impl Watcher {
    pub(crate) async fn serve_users(&self) {
        let mut changes = self.user_namespaces.subscribe();
        let check = ReadinessCheck::new(&self.health, "the list of bus users".into());
        let mut listing = pin!(check.retry_forever(|| self.watch_users()));
        let (mut queues, mut served) = (FuturesUnordered::new(), Vec::<(DnsLabel, AbortHandle)>::new());
        loop {
            tokio::select! {
                () = &mut listing => {}
                Some(_) = queues.next() => {}
                _ = changes.changed() => {
                    let mut users = changes.borrow_and_update().keys().cloned().collect::<BTreeSet<_>>();
                    served.extract_if(.., |(user, _)| !users.remove(user)).for_each(|(_, queue)| queue.abort());
                    for user in users {
                        let queue_check = ReadinessCheck::new(&self.health, format!("the queue of {user}"));
                        let (queue, handle) = abortable(self.serve_user(user.clone(), queue_check));
                        queues.push(queue);
                        served.push((user, handle));
                    }
                    check.mark_ready();
                }
            }
        }
    }

    async fn watch_users(&self) -> anyhow::Result<Infallible> {
        let role = Resource::CLUSTER_ROLES
            .within("")
            .with("fieldSelector", &format!("metadata.name={}", berth_model::well_known::BUS_USERS_ROLE));
        let mut events = pin!(self.api().watch_as(&role).await?);
        loop {
            self.user_namespaces.send_replace(match events.next().await.context("the watch has ended")?? {
                Watched::Applied(role) => rbac::listed_users(&role),
                Watched::Deleted(_) => rbac::UserNamespaces::new(),
            });
        }
    }

    async fn serve_user(&self, user: DnsLabel, check: ReadinessCheck<'_>) {
        check
            .retry_forever(|| async {
                let queue = self.bus.queue(&self.plane, &user, self.stream_replicas).await?;
                check.mark_ready();
                loop {
                    queue.serve_one(async |event| self.apply(&user, event).await).await?;
                    self.events.inc();
                }
            })
            .await;
    }
}
