//! The client's user: their name and groups, the ownership of their requests, and their right to read a kubeconfig.

use anyhow::ensure;
use berth_bus::fetch::{FetchError, Fetched};
use berth_kube::{Api, Error, Path};
use berth_model::{Meta, kinds::AccessRequest, well_known};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use crate::{
    client::{Client, Transport},
    manifests::annotated,
    progress::Progress,
};

impl Client {
    /// The name under which the plane knows this user.
    pub async fn user(&self) -> anyhow::Result<String> {
        Ok(match &self.transport {
            Transport::Bus { user, .. } => format!("{}{user}", well_known::BUS_USER_PREFIX),
            Transport::Direct(api) => self.whoami(api).await?.name.clone(),
        })
    }

    /// This user's groups. A bus user has none.
    pub async fn groups(&self) -> anyhow::Result<Vec<String>> {
        Ok(match &self.transport {
            Transport::Bus { .. } => vec![],
            Transport::Direct(api) => self.whoami(api).await?.groups.clone(),
        })
    }

    async fn whoami(&self, api: &Api) -> Result<&berth_kube::User, Error> {
        self.identity.get_or_try_init(|| api.whoami()).await
    }

    /// Adds an annotation with this user's groups to the metadata. The services have no other way to learn them.
    pub(crate) async fn with_groups(&self, mut metadata: ObjectMeta) -> anyhow::Result<ObjectMeta> {
        let groups: Vec<String> = self.groups().await?.into_iter().filter(|group| !group.contains('\n')).collect();
        if !groups.is_empty() {
            metadata.annotations.get_or_insert_default().insert(well_known::GROUPS.into(), groups.join("\n"));
        }
        Ok(metadata)
    }

    /// The metadata of a request that this user owns.
    pub(crate) async fn own_metadata(&self) -> anyhow::Result<ObjectMeta> {
        self.with_groups(annotated([(well_known::REQUESTER, &self.user().await?)])).await
    }

    /// Fails if a request is someone else's.
    pub(crate) async fn check_owner(&self, name: &str, request: &Meta, remedy: &str) -> anyhow::Result<()> {
        let Some(owner) = request.owner() else { return Ok(()) };
        ensure!(well_known::is_same_user(owner, &self.user().await?), "{name} belongs to {owner}. {remedy}");
        Ok(())
    }

    /// Reads an object directly, with the same checks as the plane's watcher makes for a fetch from the bus.
    pub(crate) async fn fetch_directly(&self, api: &Api, path: &Path, kubeconfig: bool) -> Result<Fetched, Error> {
        let Some(object) = api.get(path).await? else { return Ok(Fetched::miss(FetchError::NotFound, "")) };
        if !kubeconfig {
            return Ok(Fetched { ok: true, object: Some(object), ..Fetched::default() });
        }
        let user = &self.whoami(api).await?.name;
        if let Some(refusal) = AccessRequest::from_platform(&object).ok().and_then(|request| request.refusal_to(user)) {
            return Ok(Fetched::miss(FetchError::Refused, refusal));
        }
        let kubeconfig = api.granted_kubeconfig(&object).await?;
        // Record who has read the kubeconfig. The access-granter moves this annotation into the audit log.
        let note = json!({"metadata": {"annotations": {well_known::FETCHED_BY: user}}});
        if kubeconfig.is_some()
            && let Err(error) = api.merge(path, &note).await
        {
            self.report(Progress::Warning(format!("this read is not in the audit log: {error}")));
        }
        Ok(Fetched { ok: true, kubeconfig, object: Some(object), ..Fetched::default() })
    }
}
