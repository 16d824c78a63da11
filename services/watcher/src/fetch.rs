//! Answers users' reads over the bus, impersonating each user.

use std::{collections::HashMap, sync::Arc};

use berth_bus::fetch::{Fetch, Fetched, Miss};
use berth_kube::{Api, Error};
use berth_model::{DnsLabel, Kind};
use futures::StreamExt;
use tokio::sync::Semaphore;

use crate::watcher::Watcher;

/// How many of one user's fetches are sent to the plane at once.
const CONCURRENCY: usize = 32;
/// How many of one user's fetches may be unanswered.
const BACKLOG: usize = 1024;

/// One user's limits. Each has their own, so that one user's slow fetches delay nobody else's.
struct Limits {
    running: Semaphore,
    unanswered: Semaphore,
}

impl Default for Limits {
    fn default() -> Self {
        Self { running: Semaphore::new(CONCURRENCY), unanswered: Semaphore::new(BACKLOG) }
    }
}

impl Watcher {
    pub(crate) async fn serve_fetches(&self) -> anyhow::Result<()> {
        let (fetches, mut users) = (self.bus.fetches(&self.plane).await?, HashMap::<DnsLabel, Arc<Limits>>::new());
        fetches
            .for_each_concurrent(None, |(user, fetch, responder)| {
                let limits = users.entry(user.clone()).or_default().clone();
                async move { responder.send(self.answer_fetch(&user, fetch, &limits).await).await }
            })
            .await;
        anyhow::bail!("the subscription to fetches has ended")
    }

    async fn answer_fetch(&self, user: &DnsLabel, fetch: Result<Fetch, String>, limits: &Limits) -> Fetched {
        let fetch = match fetch {
            Ok(fetch) => fetch,
            Err(error) => {
                return Fetched::miss(Miss::Refused, format!(r#"expected {{"kind", "namespace", "name"}}: {error}"#));
            }
        };
        let Ok(_unanswered) = limits.unanswered.try_acquire() else {
            return Fetched::miss(Miss::Unavailable, format!("{BACKLOG} of this user's fetches are waiting already"));
        };
        let _running = limits.running.acquire().await;
        self.fetch(&self.api().as_bus_user(user), &fetch).await.unwrap_or_else(|error| {
            Fetched::miss(if error.is_outage() { Miss::Unavailable } else { Miss::Refused }, error.to_string())
        })
    }

    async fn fetch(&self, api: &Api, fetch: &Fetch) -> Result<Fetched, Error> {
        let berth_kind = Kind::named(&fetch.kind)
            .filter(|kind| fetch.api_version.as_ref().is_none_or(|given| *given == kind.api_version()));
        let resource = match berth_kind {
            Some(kind) => kind.into(),
            None => {
                self.discovery.resource(&self.api(), fetch.api_version.as_deref().unwrap_or("v1"), &fetch.kind).await?
            }
        };
        if fetch.kubeconfig && berth_kind != Some(Kind::AccessRequest) {
            return Ok(Fetched::miss(Miss::Refused, "only an AccessRequest has a kubeconfig"));
        }
        let namespace = fetch.namespace.as_deref().filter(|namespace| !namespace.is_empty()).unwrap_or("default");
        let Some(object) = api.get(&resource.object(namespace, &fetch.name)).await? else {
            return Ok(Fetched::miss(Miss::NotFound, format!("{} {:?} does not exist", fetch.kind, fetch.name)));
        };
        let kubeconfig = if fetch.kubeconfig { api.granted_kubeconfig(&object).await? } else { None };
        if fetch.kubeconfig && kubeconfig.is_none() {
            return Ok(Fetched {
                object: Some(object),
                ..Fetched::miss(Miss::NotGranted, "the request is not granted; its status says why")
            });
        }
        Ok(Fetched { ok: true, object: Some(object), kubeconfig, ..Fetched::default() })
    }
}
