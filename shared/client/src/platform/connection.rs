//! The connection that the admin's calls share.

use std::{sync::Arc, time::Duration};

use berth_kube::{Api, Resource};
use berth_model::Kind;
use serde_json::Value;

use crate::progress::{Callback, Progress};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// An admin's connection to the platform plane.
#[derive(Clone)]
pub struct Platform {
    pub(super) api: Api,
    pub(super) timeout: Duration,
    progress: Callback,
}

impl Platform {
    /// Uses a connection with the platform plane's admin kubeconfig, such as one from [`Api::trusting`].
    pub fn new(api: Api) -> Self {
        Self { api, timeout: DEFAULT_TIMEOUT, progress: Arc::new(|_| {}) }
    }

    /// Sets how long each call may wait for the workers. The default is 30 seconds.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets a callback for progress messages.
    pub fn with_progress(self, callback: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(callback), ..self }
    }

    /// Lists the objects of a kind in one namespace or, for `""`, in all.
    pub(super) async fn list(&self, kind: Kind, namespace: &str) -> anyhow::Result<Vec<Value>> {
        Ok(self.api.list(&Resource::from(kind).within(namespace)).await?)
    }

    pub(super) fn report(&self, progress: Progress) {
        (self.progress)(progress);
    }
}
