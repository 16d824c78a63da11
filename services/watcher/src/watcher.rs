//! The state that the watcher's parts share.

use std::sync::{Mutex, MutexGuard, PoisonError};

use berth_bus::Bus;
use berth_kube::{Api, Discovery};
use berth_model::DnsLabel;
use berth_runtime::{Counter, Health};
use tokio::sync::watch;

use crate::{
    audit::Ledger, batching::Batching, groups::ProviderGroups, parsers::Parsers, rbac::UserNamespaces, traces::Traces,
};

pub(crate) struct Watcher {
    pub plane: DnsLabel,
    /// The connection to the plane. It is replaced when its credential is renewed.
    pub api: watch::Receiver<Api>,
    pub bus: Bus,
    pub health: Health,
    pub stream_replicas: usize,
    pub discovery: Discovery,
    pub parsers: Parsers,
    /// `None` while the plane is not synced. No call is served then, since its permission could not be checked.
    pub groups: Mutex<Option<ProviderGroups>>,
    /// The bus users whom the plane lists, each with their own namespace.
    pub user_namespaces: watch::Sender<UserNamespaces>,
    pub traces: Mutex<Traces>,
    pub batching: Batching,
    pub ledger: Ledger,
    /// Counts the object states and tombstones that were published to the `state` stream.
    pub published: Counter,
    /// Counts the users' events handled.
    pub events: Counter,
}

impl Watcher {
    pub fn api(&self) -> Api {
        self.api.borrow().clone()
    }

    /// A bus user's own namespace, or `default` if they have none.
    pub fn home(&self, user: &DnsLabel) -> String {
        self.user_namespaces.borrow().get(user).cloned().flatten().map_or("default".into(), |home| home.to_string())
    }

    pub fn traces(&self) -> MutexGuard<'_, Traces> {
        self.traces.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn groups(&self) -> MutexGuard<'_, Option<ProviderGroups>> {
        self.groups.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
