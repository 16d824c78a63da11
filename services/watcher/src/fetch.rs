//! Answers users' reads over the bus, impersonating each user.

use berth_bus::fetch::{Fetch, Fetched, Miss};
use berth_kube::{Api, Error};
use berth_model::Kind;
use futures::StreamExt;

use crate::watcher::Watcher;

const CONCURRENCY: usize = 64;

impl Watcher {
    pub(crate) async fn serve_fetches(&self) -> anyhow::Result<()> {
        let fetches = self.bus.fetches(&self.plane).await?;
        fetches
            .for_each_concurrent(CONCURRENCY, |(user, fetch, responder)| async move {
                let fetched = match fetch {
                    Err(error) => {
                        Fetched::miss(Miss::Refused, format!(r#"expected {{"kind", "namespace", "name"}}: {error}"#))
                    }
                    Ok(fetch) => self.fetch(&self.api().as_bus_user(&user), &fetch).await.unwrap_or_else(|error| {
                        Fetched::miss(
                            if error.is_outage() { Miss::Unavailable } else { Miss::Refused },
                            error.to_string(),
                        )
                    }),
                };
                responder.send(fetched).await;
            })
            .await;
        anyhow::bail!("the subscription to fetches has ended")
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
