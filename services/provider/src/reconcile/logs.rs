//! Delivers a cluster's logs to its owner, in a Secret in the cluster itself. That way they never pass through a plane
//! or the bus, and only someone who can already read the cluster's Secrets gets them.

use berth_kube::Api;
use berth_model::well_known::{LOGS_ERROR, LOGS_SECRET, LOGS_WANTED};
use k8s_openapi::{ByteString, api::core::v1::Secret};

use super::Reconcile;

impl Reconcile<'_> {
    /// Answers a request for the logs, if there is a new one. After a failure, the next reconcile tries again.
    pub(super) async fn send_logs(&self, api: &Api) {
        let wanted = self.cluster.meta.annotation(LOGS_WANTED).unwrap_or_default();
        if wanted.is_empty() || wanted == self.target.memory().logs_sent {
            return;
        }
        let mut secret = Secret::default();
        (secret.metadata.namespace, secret.metadata.name) = (Some("kube-system".into()), Some(LOGS_SECRET.into()));
        let annotations = secret.metadata.annotations.insert([(LOGS_WANTED.into(), wanted.into())].into());
        match async { self.driver.logs(&self.driver_input().await?).await }.await {
            Ok(logs) => secret.data = Some(logs.into_iter().map(|(name, log)| (name, ByteString(log))).collect()),
            Err(error) => drop(annotations.insert(LOGS_ERROR.into(), format!("{error:#}"))),
        }
        match api.apply_as(&secret).await {
            Ok(_) => self.target.memory().logs_sent = wanted.into(),
            Err(error) => tracing::warn!("cannot hand over the logs of {}: {error}", self.cluster.key),
        }
    }
}
