//! One queue for each bus user whom the plane lists.

use std::{collections::BTreeSet, convert::Infallible, pin::pin, time::Duration};

use anyhow::Context as _;
use berth_kube::Resource;
use berth_model::Label;
use berth_runtime::{Backoff, Health};
use futures::{
    StreamExt,
    future::{AbortHandle, abortable},
    stream::FuturesUnordered,
};
use tokio::{sync::watch, time::sleep};

use crate::{Watcher, rbac};

/// Keeps the service unready until the part works, and leaves no trace when the part is dropped.
struct Part<'a>(&'a Health, String);

impl<'a> Part<'a> {
    fn new(health: &'a Health, name: String) -> Self {
        health.set_ready(&name, Err("starting".into()));
        Self(health, name)
    }

    fn works(&self) {
        self.0.set_ready(&self.1, Ok(()));
    }

    async fn keep_trying<Attempt: Future<Output = anyhow::Result<Infallible>>>(&self, attempt: impl Fn() -> Attempt) {
        let (mut backoff, mut last) = (Backoff::new(Duration::from_millis(100), Duration::from_secs(1)), String::new());
        loop {
            let Err(fault) = attempt().await;
            let fault = format!("{fault:#}");
            if fault != last {
                tracing::warn!("{}: {fault}", self.1);
            }
            self.0.set_ready(&self.1, Err(fault.clone()));
            last = fault;
            sleep(backoff.fail()).await;
        }
    }
}

impl Drop for Part<'_> {
    fn drop(&mut self) {
        self.works();
    }
}

impl Watcher {
    pub(crate) async fn serve_users(&self) {
        let (listed, mut changes) = watch::channel(BTreeSet::new());
        let part = Part::new(&self.health, "the list of bus users".into());
        let mut listing = pin!(part.keep_trying(|| self.follow_users(&listed)));
        let (mut queues, mut served) = (FuturesUnordered::new(), Vec::<(Label, AbortHandle)>::new());
        loop {
            tokio::select! {
                () = &mut listing => {}
                Some(_) = queues.next() => {}
                _ = changes.changed() => {
                    let mut users = changes.borrow_and_update().clone();
                    served.extract_if(.., |(user, _)| !users.remove(user)).for_each(|(_, queue)| queue.abort());
                    for user in users {
                        let (queue, handle) = abortable(self.serve_user(user.clone(), Part::new(&self.health, format!("the queue of {user}"))));
                        queues.push(queue);
                        served.push((user, handle));
                    }
                    part.works();
                }
            }
        }
    }

    async fn follow_users(&self, listed: &watch::Sender<BTreeSet<Label>>) -> anyhow::Result<Infallible> {
        let role = Resource::CLUSTER_ROLES
            .within("")
            .with("fieldSelector", &format!("metadata.name={}", berth_model::marks::BUS_USERS_ROLE));
        let mut events = pin!(self.api().watch(&role, "").await?);
        loop {
            let event = events.next().await.context("the watch has ended")??;
            match &*event.change {
                "BOOKMARK" => {}
                "DELETED" => drop(listed.send_replace(BTreeSet::new())),
                _ => drop(listed.send_replace(rbac::listed_users(&event.object))),
            }
        }
    }

    async fn serve_user(&self, user: Label, part: Part<'_>) {
        part.keep_trying(|| async {
            let queue = self.bus.queue(&self.plane, &user, self.stream_replicas).await?;
            part.works();
            loop {
                queue.serve_one(async |event| self.apply(&user, event).await).await?;
                self.events.inc();
            }
        })
        .await;
    }
}
