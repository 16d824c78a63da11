//! Reading the logs of a cluster's own programs.

use std::collections::BTreeMap;

use anyhow::{Context as _, bail};
use berth_kube::{Api, Login, Resource};
use berth_model::well_known::{LOGS_ERROR, LOGS_SECRET, LOGS_WANTED};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Preconditions;

use crate::{client::Client, operation::Operation};

impl Client {
    /// The last lines of each program's log in a request's Exclusive cluster. This asks the cluster's worker for them
    /// through an annotation on the request, and the worker returns them in a Secret in that cluster.
    pub async fn cluster_logs(&self, request: &str) -> anyhow::Result<BTreeMap<String, Vec<u8>>> {
        let api =
            Api::new(&Login::parse_with_proxy(self.wait_for_access(request).await?.kubeconfig.as_bytes())?).await?;
        let read = async || match api.get_as::<Secret>("kube-system", LOGS_SECRET).await {
            Err(error) if error.code() == Some(403) => bail!(
                "{request} does not make you the admin of a whole cluster, and its logs tell of every tenant. Ask the platform's admin"
            ),
            secret => Ok(secret?.unwrap_or_default()),
        };
        read().await?;
        let (mut operation, asked) = (Operation::start(self), chrono::Utc::now().to_rfc3339());
        self.annotate_request(request, LOGS_WANTED, &asked).await?;
        let (annotations, logs) = loop {
            let Secret { metadata, data, .. } = read().await?;
            match metadata.annotations.filter(|annotations| annotations.get(LOGS_WANTED) == Some(&asked)) {
                Some(annotations) => break (annotations, data.unwrap_or_default()),
                None => operation.pause("").await.context("the cluster's worker has sent no logs")?,
            }
        };
        self.annotate_request(request, LOGS_WANTED, "").await?;
        api.delete_if(&Resource::SECRETS.object("kube-system", LOGS_SECRET), Preconditions::default()).await?;
        match annotations.get(LOGS_ERROR) {
            Some(error) => bail!("{error}"),
            None => Ok(logs.into_iter().map(|(name, log)| (name, log.0)).collect()),
        }
    }
}
