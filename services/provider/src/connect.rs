//! The watch on the grants' service accounts.

use std::{
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use berth_kube::{Api, Resource};
use berth_model::{Key, kinds::*};
use berth_runtime::Controller;
use futures::StreamExt;
use tokio::time::sleep;

use super::objects::{ACCOUNTS_NAMESPACE, CLUSTER_MARK};
use crate::{
    plan::{Provider, Task, Term},
    target::Target,
};

/// It shows at once when the API server dies, or an account is deleted.
pub(crate) async fn watch_accounts(
    controller: Arc<Controller<Provider>>,
    cluster: Key,
    target: Weak<Target>,
    api: Api,
) {
    let Some((identity, uid)) = target.upgrade().map(|target| (target.identity.clone(), target.uid.clone())) else {
        return;
    };
    let accounts =
        Resource::ACCOUNTS.within(ACCOUNTS_NAMESPACE).with("labelSelector", &format!("{CLUSTER_MARK}={identity}"));
    let wake = || controller.update(|engine| engine.mark(Task::Cluster(cluster.clone())));
    loop {
        if let Ok(events) = api.watch(&accounts, "0").await {
            let mut events = pin!(events);
            while let Some(Ok(event)) = events.next().await {
                let is_in_use = |access: &Arc<Access>| {
                    !access.meta.is_deleting()
                        && access.status.detail.account_uid.as_deref() == event.object["metadata"]["uid"].as_str()
                };
                if event.change == "DELETED"
                    && controller.read(|view| view.find::<AccessSpec>(Term::On(uid.clone())).any(is_in_use))
                {
                    target.upgrade().inspect(|target| target.memory().swept = None);
                    wake();
                }
            }
            target.upgrade().inspect(|target| target.memory().identified = None);
            wake();
        }
        sleep(Duration::from_secs(1)).await;
    }
}
