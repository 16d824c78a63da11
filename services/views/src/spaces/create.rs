//! Creates a space: reserves it on the Account, creates its namespace, and waits until it is open, or deletes it if it
//! fails to open.
//!
//! The reservation is a conditional write to the Account's status. That is what keeps concurrent requests, on any
//! number of replicas, from together exceeding the account's limit.

use std::time::Duration;

use berth_kube::{ObjectExt, Path, Resource};
use berth_model::{DnsLabel, Kind, Reason, json::to_value, kinds::*, placement, well_known};
use chrono::{SubsecRound, Utc};
use k8s_openapi::{
    api::core::v1::Namespace,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Preconditions},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::desired::DesiredSpace;
use crate::{
    error::ApiError, kind::ViewKind, objects::space_view, request::ApiRequest, views::Views, visibility::Visibility,
};

/// The API group and resource of namespaces, for SubjectAccessReviews.
pub(super) const NAMESPACES: (&str, &str) = ("", "namespaces");

/// How long to wait for a new space to open. The API server times a request out after a minute, so this and the
/// rollback must both fit into that.
const OPEN_TIMEOUT: Duration = Duration::from_secs(40);
const ROLLBACK_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a space may be Stalled before its creation fails. It can stall for a moment, as when its Template was
/// applied just before it and has not reached the tenancy service yet.
const STALL_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(40);

/// Refuses names that Berth or Kubernetes will use for a namespace. Members can read the Secrets in their space's
/// namespace, so a space with such a name would expose the Secrets that Berth or Kubernetes later put there.
pub(super) fn check_name(name: &str) -> Result<(), ApiError> {
    name.parse::<DnsLabel>().map_err(|error| ApiError::invalid(name, "metadata.name", error))?;
    if ["clusters", "accessrequests"].contains(&name) || ["kube-", "berth-"].iter().any(|start| name.starts_with(start))
    {
        return Err(ApiError::invalid(
            name,
            "metadata.name",
            "this name is kept for Berth or Kubernetes. Choose another",
        ));
    }
    Ok(())
}

/// The account for a new space: the one that is named, or else the caller's only one. Only someone who may create
/// namespaces can create a space without an account.
pub(super) fn choose_account<'a>(
    visibility: &'a Visibility,
    named: &str,
    is_admin: bool,
) -> Result<Option<&'a Account>, ApiError> {
    let user = &visibility.caller.user;
    if !named.is_empty() {
        let account = visibility.accounts.get(named).ok_or_else(|| ApiError::not_found(ViewKind::Accounts, named))?;
        if account.meta.is_deleting() || !is_admin && !visibility.is_member(account) {
            return Err(ApiError::forbidden(format!(
                "{user} is not a member of the account {named}, or it is being deleted"
            )));
        }
        return Ok(Some(account));
    }
    match visibility.accounts.values().filter(|account| visibility.is_member(account)).collect::<Vec<_>>()[..] {
        [only] => Ok(Some(only)),
        _ if is_admin => Ok(None),
        [] => Err(ApiError::new(400, format!("spec.account is empty, and {user} belongs to no account"))),
        ref several => {
            let names: Vec<&str> = several.iter().map(|account| account.key.name()).collect();
            Err(ApiError::new(400, format!("set spec.account to one of {}", names.join(", "))))
        }
    }
}

/// The cluster for a new space. `placements` are the account's other spaces.
pub(super) fn choose_cluster<'a>(
    visibility: &Visibility,
    account: Option<&Account>,
    placements: &[SpaceReservation],
    clusters: impl IntoIterator<Item = &'a Cluster>,
    desired: &DesiredSpace,
) -> Result<Ref, ApiError> {
    let all_placements = || visibility.accounts.values().flat_map(|account| &account.status.detail.namespaces);
    let load = |cluster: &Ref| all_placements().filter(|placed| placed.cluster == *cluster).count();
    let no_account = AccountSpec::default();
    let account = account.map_or(("", &no_account), |account| (account.key.name(), &account.spec));
    match placement::choose(account, placements, clusters, desired.cluster.as_ref(), load) {
        Ok(cluster) => Ok(Ref::from(&cluster.key)),
        Err(placement::Refusal::Forbidden(cause)) => Err(ApiError::forbidden(cause)),
        Err(placement::Refusal::Unavailable(cause)) => Err(ApiError::new(409, cause)),
    }
}

pub(super) fn name_taken(name: &str) -> ApiError {
    ApiError::exists(format!("a space or namespace named {name:?} already exists. Choose another name"))
}

/// The namespace that stands for a new space. `callers_metadata` is a merge patch with the caller's labels and
/// annotations.
pub(super) fn new_namespace(
    name: &str,
    callers_metadata: &Value,
    account: Option<&Account>,
    cluster: &Ref,
) -> serde_json::Result<Namespace> {
    let mut metadata = Value::Null;
    json_patch::merge(&mut metadata, callers_metadata);
    let mut metadata: ObjectMeta = serde_json::from_value(metadata)?;
    metadata.name = Some(name.into());
    metadata.finalizers = Some(vec![well_known::TENANCY_FINALIZER.into()]);
    let account_name = account.map_or("", |account| account.key.name());
    metadata.labels.get_or_insert_default().insert(well_known::ACCOUNT.into(), account_name.into());
    let annotations = metadata.annotations.get_or_insert_default();
    annotations.extend(account.map(|account| (well_known::ACCOUNT_UID.into(), account.meta.uid.clone())));
    annotations.insert(well_known::SPACE_CLUSTER.into(), cluster.to_string());
    annotations.insert(well_known::INITIALIZING.into(), "true".into());
    Ok(Namespace { metadata, ..Namespace::default() })
}

impl Views {
    pub(crate) async fn create_space(&self, request: &ApiRequest, body: &Value) -> Result<Value, ApiError> {
        let desired = DesiredSpace::parse(body)?;
        check_name(&desired.name)?;
        let is_admin = self.is_allowed(&request.caller, "create", NAMESPACES, "").await?;
        let edit = desired.edit(&MetadataTemplate::default(), MetadataTemplate::default(), is_admin)?;
        let callers_first_account = || self.memberships.of(&request.caller)?.pop_first();
        let account = Some(desired.account.clone()).filter(|named| !named.is_empty()).or_else(callers_first_account);
        let guard = self.placement_lock(&account.unwrap_or_default()).lock_owned().await;
        let (account, cluster) = loop {
            match self.reserve(request, &desired, is_admin).await? {
                Some(placed) => break placed,
                None => sleep(POLL_INTERVAL.mul_f64(fastrand::f64())).await,
            }
        };
        drop(guard);

        let namespace = to_value(new_namespace(&desired.name, &edit.patch, account.as_ref(), &cluster)?);
        match self
            .api
            .create(&request.with_query_parameters(Resource::NAMESPACES.within(""), &["dryRun"]), &namespace)
            .await
        {
            Ok(stored) if request.is_dry_run() => Ok(space_view(&Space::from_platform(&stored)?, &stored)),
            Ok(stored) => self.await_opening(stored).await,
            // The reservation need not be undone: it expires.
            Err(error) if error.code() == Some(409) => Err(name_taken(&desired.name)),
            Err(error) => Err(error.into()),
        }
    }

    /// Chooses a cluster and reserves the space in the Account's status. `None` means that the Account has changed
    /// meanwhile, and the caller must try again.
    async fn reserve(
        &self,
        request: &ApiRequest,
        desired: &DesiredSpace,
        is_admin: bool,
    ) -> Result<Option<(Option<Account>, Ref)>, ApiError> {
        let (namespace_path, clusters) =
            (Resource::NAMESPACES.object("", &desired.name), ViewKind::Clusters.resource().within(""));
        // Read all Accounts and not only the caller's, because a cluster's load is the number of spaces that all
        // accounts have on it.
        let (visibility, (clusters, _)) = futures::try_join!(
            self.visibility_through(&request.caller, ViewKind::Spaces, None),
            self.list_stored(&clusters)
        )?;
        let account = choose_account(&visibility, &desired.account, is_admin)?;
        if self.api.get(&namespace_path).await?.is_some() {
            return Err(name_taken(&desired.name));
        }
        let mut placements = account.map(|account| account.status.detail.namespaces.clone()).unwrap_or_default();
        let spec = account.map(|account| account.spec.clone()).unwrap_or_default();
        if spec.space.limit.is_some()
            || spec.clusters.is_some()
            || placements.iter().any(|placed| placed.name == desired.name)
        {
            placements = self.without_deleted_spaces(placements).await?;
        }
        if placements.iter().any(|placed| placed.name == desired.name) {
            return Err(ApiError::exists(format!("a space named {:?} is being created", desired.name)));
        }
        let clusters: Vec<Cluster> =
            clusters.iter().filter_map(|cluster| Cluster::from_platform(cluster).ok()).collect();
        let cluster = choose_cluster(&visibility, account, &placements, &clusters, desired)?;
        if let Some(account) = account.filter(|_| !request.is_dry_run()) {
            placements.push(SpaceReservation {
                name: desired.name.clone(),
                cluster: cluster.clone(),
                pending_since: Some(Utc::now().trunc_subsecs(3)),
            });
            let status = json!({"observedGeneration": account.status.observed_generation, "phase": account.status.phase, "namespaces": placements});
            let patch = json!({"metadata": account.meta.version(), "status": status});
            match self.api.merge(&Path::from(&account.key).join("status"), &patch).await {
                Err(error) if error.code() == Some(409) => return Ok(None),
                patched => drop(patched?),
            }
        }
        Ok(Some((account.cloned(), cluster)))
    }

    /// Drops the entries whose space is gone. The tenancy service does that too, but a user who deletes a space and
    /// creates another at once would otherwise be told that the limit is reached.
    async fn without_deleted_spaces(
        &self,
        mut placements: Vec<SpaceReservation>,
    ) -> Result<Vec<SpaceReservation>, ApiError> {
        let (spaces, _) = self
            .list_stored(&Resource::from(Kind::Namespace).within("").with("labelSelector", well_known::ACCOUNT))
            .await?;
        placements
            .retain(|placed| placed.pending_since.is_some() || spaces.iter().any(|space| space.name() == placed.name));
        Ok(placements)
    }

    /// Returns a new space once its members can use it. A space that fails to open is deleted.
    pub(super) async fn await_opening(&self, mut stored: Value) -> Result<Value, ApiError> {
        let first = Space::from_platform(&stored)?;
        let (path, deadline, mut stalled_since) = (Path::from(&first.key), Instant::now() + OPEN_TIMEOUT, None);
        loop {
            let space = Space::from_platform(&stored)?;
            let (status, is_late) = (&space.status, Instant::now() > deadline);
            let is_initializing = space.meta.annotations.contains_key(well_known::INITIALIZING);
            if space.meta.is_deleting() || space.meta.uid != first.meta.uid {
                return Err(ApiError::new(
                    409,
                    format!("the space was deleted before it opened: {}", status.message()),
                ));
            }
            if status.is_ready()
                || status.detail.is_open && is_late
                || !is_initializing && status.phase != space_phase::OPENING
            {
                return Ok(space_view(&space, &stored));
            }
            stalled_since = status.is_stalled().then(|| stalled_since.unwrap_or_else(Instant::now));
            let has_failed = status.reason() == Reason::NamespaceTaken
                || stalled_since.is_some_and(|since| since.elapsed() > STALL_TIMEOUT);
            if (has_failed || is_late) && !status.detail.is_open && self.roll_back(&space).await? {
                let cause = Some(status.message())
                    .filter(|cause| !cause.is_empty())
                    .unwrap_or("the tenancy service does not answer");
                let message = format!("the space {} could not be opened, and is deleted: {cause}", space.key.name());
                return Err(ApiError::new(if has_failed { 409 } else { 504 }, message));
            }
            sleep(POLL_INTERVAL).await;
            stored = self
                .api
                .get(&path)
                .await?
                .ok_or_else(|| ApiError::new(409, "the space was deleted before it opened"))?;
        }
    }

    /// Deletes a space that has failed to open, and waits a little until its name is free. Returns false, and deletes
    /// nothing, if the space has changed since it was read, since it may just have opened.
    async fn roll_back(&self, space: &Space) -> Result<bool, ApiError> {
        let (path, deadline) = (Path::from(&space.key), Instant::now() + ROLLBACK_TIMEOUT);
        let unchanged = Preconditions {
            uid: Some(space.meta.uid.clone()),
            resource_version: Some(space.meta.resource_version.clone()),
        };
        match self.api.delete_if(&path, unchanged).await {
            Err(error) if error.code() == Some(409) => return Ok(false),
            deleted => deleted?,
        };
        while Instant::now() < deadline
            && self.api.get(&path).await?.is_some_and(|remaining| remaining.uid() == Some(&space.meta.uid))
        {
            sleep(5 * POLL_INTERVAL).await;
        }
        Ok(true)
    }
}
