//! Connects a worker to a target, and watches the grants' service accounts there.

use std::{
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use berth_kube::{Api, ObjectExt, Resource};
use berth_model::{Key, kinds::*};
use berth_runtime::Controller;
use futures::StreamExt;

use crate::{
    access::objects::{ACCOUNTS_NAMESPACE, CLUSTER_LABEL},
    plan::{Provider, Task, Term},
    target::{Connection, Target},
    worker::Worker,
};

impl Worker {
    /// Replaces the target's connection, and restarts the watch of the grants' service accounts on the new connection.
    pub(crate) fn connect(&self, cluster: &Key, target: &Arc<Target>, connection: Connection) {
        let watch = watch_service_accounts(
            self.controller.clone(),
            cluster.clone(),
            Arc::downgrade(target),
            connection.api.clone(),
        );
        target.set_connection(connection, tokio::spawn(watch).abort_handle());
    }
}

/// Requeues the Cluster when a grant's service account is deleted, so that the grant is repaired, and when the watch
/// breaks, so that a dead API server is noticed. Otherwise each would wait for the next periodic check.
///
/// It holds the target weakly. The target owns this task, so a strong reference would keep both alive for ever.
async fn watch_service_accounts(controller: Arc<Controller<Provider>>, cluster: Key, target: Weak<Target>, api: Api) {
    let Some((identity, uid)) = target.upgrade().map(|target| (target.identity.clone(), target.uid.clone())) else {
        return;
    };
    let accounts = Resource::SERVICE_ACCOUNTS
        .within(ACCOUNTS_NAMESPACE)
        .with("labelSelector", &format!("{CLUSTER_LABEL}={identity}"));
    let requeue = || controller.update(|engine| engine.mark(Task::Cluster(cluster.clone())));
    loop {
        if let Ok(events) = api.watch(&accounts, "0").await {
            let mut events = pin!(events);
            while let Some(Ok(event)) = events.next().await {
                let is_in_use = |access: &Arc<Access>| {
                    !access.meta.is_deleting() && access.status.detail.account_uid.as_deref() == event.object.uid()
                };
                if event.change == "DELETED"
                    && controller.read(|view| view.find::<AccessSpec>(Term::AccessesTo(uid.clone())).any(is_in_use))
                {
                    target.upgrade().inspect(|target| target.memory().swept = None);
                    requeue();
                }
            }
            target.upgrade().inspect(|target| target.memory().credential_checked = None);
            requeue();
        }
        Target::pause_watch(&target, Duration::from_secs(1)).await;
    }
}
