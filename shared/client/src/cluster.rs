//! Requesting a cluster and giving it back. Both act on a pair of objects with the same name: a ClusterRequest, and an
//! AccessRequest for admin rights on its cluster.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context as _, ensure};
use berth_bus::events::Action;
use berth_kube::ObjectMutExt;
use berth_model::{Key, Kind, Meta, Reason, Spec, Time, duration, kinds::*, well_known};

use serde_json::Value;
use tokio::time::Instant;

use crate::{
    access::{Grant, wait_for_grant},
    client::Client,
    manifests::{manifest, name_only},
    operation::{Operation, format_duration},
    progress::Progress,
};

/// How long a request may be `Stalled` before it counts as refused. A request can be `Stalled` briefly, for example
/// when its purpose was published just before it.
const STALL_GRACE: Duration = Duration::from_secs(1);

/// The options for [`Client::request_cluster`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterOptions {
    /// One of the purposes in the SchedulerConfig, such as `dev`.
    pub purpose: String,
    /// How long after its creation the request is released.
    pub ttl: Option<Duration>,
    /// The Kubernetes version, such as `1.34`.
    pub kubernetes_version: Option<String>,
    /// A label selector that the cluster must match, such as `region=eu,gpu`.
    pub cluster_labels: Option<String>,
    /// The Account that the request is made for, whose quota, templates and limit on requests then apply.
    pub account: Option<String>,
    /// The users who may ask for access to the cluster besides its owner. If this is `None`, an existing request keeps
    /// its list.
    pub shared_with: Option<Vec<String>>,
    /// The ClusterSnapshot, in the same namespace, that the cluster starts from.
    pub snapshot: Option<String>,
    /// Labels for the ClusterRequest.
    pub labels: BTreeMap<String, String>,
    /// The request expires this long after its creation, unless [`Client::renew_lease`] is called before then. A
    /// request that exists ignores it if it has no lease, or a longer one.
    pub lease: Option<Duration>,
}

impl ClusterOptions {
    /// Any cluster of this purpose.
    pub fn new(purpose: impl Into<String>) -> Self {
        Self {
            purpose: purpose.into(),
            ttl: None,
            kubernetes_version: None,
            cluster_labels: None,
            account: None,
            shared_with: None,
            snapshot: None,
            labels: BTreeMap::new(),
            lease: None,
        }
    }

    /// The annotations that constrain which cluster is assigned, with their values where they are set.
    fn constraints(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let all = [
            (well_known::WANTED_VERSION, &self.kubernetes_version),
            (well_known::WANTED_LABELS, &self.cluster_labels),
            (well_known::SNAPSHOT, &self.snapshot),
        ];
        all.into_iter().filter_map(|(annotation, value)| Some((annotation, value.as_deref()?)))
    }

    /// Fails if an existing request cannot be turned into this one.
    fn check_against(&self, existing: &ClusterRequest) -> anyhow::Result<()> {
        let name = existing.key.name();
        ensure!(
            existing.spec.purpose == self.purpose,
            "{name} exists with the purpose {:?}. Release it, or choose another name",
            existing.spec.purpose
        );
        ensure!(
            self.account.is_none() || self.account.as_deref() == existing.account(),
            "{name} exists, and was not made for that account. Release it, or choose another name"
        );
        for (annotation, value) in self.constraints() {
            ensure!(
                existing.meta.annotation(annotation) == Some(value) || existing.status.detail.cluster.is_none(),
                "{name} has its cluster, which was not chosen by this {annotation}. Release it, or choose another name"
            );
        }
        Ok(())
    }

    /// Whether the `ttl` would make an existing request expire sooner. A request without an expiry lives for ever.
    fn would_shorten(&self, existing: &ClusterRequest) -> bool {
        let (created, expiry) = (existing.meta.creation_timestamp, existing.status.detail.latest_end());
        self.ttl.is_some_and(|ttl| expiry.is_none_or(|expiry| created + ttl < expiry))
    }

    /// The same for the `lease`. It counts from the request's creation, so on an old request it may already be over.
    fn would_shorten_lease(&self, existing: &ClusterRequest) -> bool {
        let held =
            existing.meta.annotation(well_known::LEASE).and_then(|text| duration::parse(text).ok()?.to_std().ok());
        self.lease.is_some_and(|lease| held.is_none_or(|held| lease < held))
    }
}

/// A cluster that is ready to use. It has no `Debug`, so that its credential cannot end up in a log.
#[derive(Clone)]
#[non_exhaustive]
pub struct GrantedCluster {
    /// The text of an admin's kubeconfig. On a Shared cluster, its rights are limited to a namespace of its own.
    pub kubeconfig: String,
    /// What was granted, in words.
    pub description: String,
    /// Where the cluster's published ports are reached.
    pub endpoints: Vec<Endpoint>,
    /// When the kubeconfig stops working, because either its token or the request expires.
    pub expires_at: Option<Time>,
}

impl Client {
    /// Requests a cluster with admin access, and waits until its kubeconfig works.
    ///
    /// Calling it again with the same name gives the same cluster and a fresh kubeconfig, and never shortens the
    /// request's life. A new request that is refused permanently is deleted. After any other error the request stays.
    pub async fn request_cluster(&self, name: &str, options: &ClusterOptions) -> anyhow::Result<GrantedCluster> {
        let operation = &mut Operation::start(self);
        operation.follow(name).await;
        let is_new = submit_requests(operation, name, options).await?;
        let granted = match wait_for_assignment(operation, name).await? {
            Ok(()) => tokio::select! {
                grant = wait_for_grant(operation, name) => Ok(grant?),
                refusal = wait_for_refusal(self, name) => Err(refusal),
            },
            Err(refusal) => Err(refusal),
        };
        if granted.is_err() && is_new {
            delete_and_wait(operation, name).await?;
        }
        let Grant { request: access, kubeconfig } = granted.map_err(anyhow::Error::msg)?;
        // Read the request again, because its status may not have listed the published ports until access was granted.
        let request = operation.read::<ClusterRequestSpec>(name).await?;
        let status = request.map(|request| request.object.status.detail).unwrap_or_default();
        let request_expiry = status.latest_end();
        Ok(GrantedCluster {
            kubeconfig,
            description: access.status.message().into(),
            endpoints: status.endpoints.unwrap_or_default(),
            expires_at: access.status.detail.token_expires_at.into_iter().chain(request_expiry).min(),
        })
    }

    /// Gives a cluster back, and waits until its access is revoked and the request is gone. Returns whether there was
    /// anything to release.
    pub async fn release(&self, name: &str) -> anyhow::Result<bool> {
        delete_and_wait(&mut Operation::start(self), name).await
    }

    /// Like [`Self::release`], but returns as soon as the deletion is stored.
    pub async fn start_release(&self, name: &str) -> anyhow::Result<bool> {
        delete(&mut Operation::start(self), name).await
    }

    /// Marks a request with the annotation `berth.dev/forced-by`, so that this user's next [`Self::release`] may delete
    /// it although another user owns it. The audit log records who did it.
    pub async fn mark_forced_release(&self, name: &str) -> anyhow::Result<()> {
        let (operation, user) = (&mut Operation::start(self), self.user().await?);
        let mut objects: Vec<Value> = releasable(operation, name).await?.into_iter().map(|(_, json)| json).collect();
        objects.iter_mut().for_each(|object| object.set_annotation(well_known::FORCED_BY, &user));
        if objects.is_empty() { Ok(()) } else { operation.submit(Action::Apply, &objects).await }
    }

    /// Cleans up after a [`Self::request_cluster`] that may have been interrupted. Its event may still be queued on the
    /// bus, where [`Self::release`] would find nothing to delete. This call queues a delete event after that one.
    ///
    /// It deletes whichever ClusterRequest and AccessRequest have this name, so use it for unique names only.
    pub async fn cancel_request(&self, name: &str) -> anyhow::Result<()> {
        let operation = &mut Operation::start(self);
        let (access, request) = (self.key(Kind::AccessRequest, name)?, self.key(Kind::ClusterRequest, name)?);
        operation.submit(Action::Delete, &[name_only(&access)?, name_only(&request)?]).await?;
        wait_for_deletion(operation, name).await
    }
}

/// Creates both requests, or updates those that exist. Returns whether the ClusterRequest is new.
async fn submit_requests(operation: &mut Operation<'_>, name: &str, options: &ClusterOptions) -> anyhow::Result<bool> {
    let client = operation.client;
    let key = client.key(Kind::ClusterRequest, name)?;
    let existing = operation.read::<ClusterRequestSpec>(name).await?.filter(|stored| !stored.object.meta.is_deleting());
    let existing_access = operation.read::<AccessRequestSpec>(name).await?;
    let existing_metadata = existing
        .iter()
        .map(|stored| &stored.object.meta)
        .chain(existing_access.iter().map(|stored| &stored.object.meta));
    for meta in existing_metadata {
        client.check_owner(name, meta, "Choose another name").await?;
    }
    ensure!(
        existing_access.as_ref().is_none_or(|access| is_access_to(&access.object, &key)),
        "an AccessRequest named {name} exists for another cluster. Choose another name"
    );

    let (is_new, mut ttl, mut lease) = (existing.is_none(), options.ttl, options.lease);
    let mut request = match existing {
        Some(existing) => {
            options.check_against(&existing.object)?;
            // Users ask again just to get a fresh kubeconfig, and that must not make their cluster expire sooner.
            if options.would_shorten(&existing.object) {
                ttl = None;
                let warning =
                    format!("{name} exists, and keeps its longer time to live; `berth extend --ttl` changes that");
                client.report(Progress::Warning(warning));
            }
            if options.would_shorten_lease(&existing.object) {
                lease = None;
                client.report(Progress::Warning(format!("{name} exists, and does not get the shorter lease")));
            }
            existing.json
        }
        None => {
            // An earlier pair of this name may still be terminating, and would block the new one.
            delete_and_wait(operation, name).await?;
            let spec = ClusterRequestSpec { purpose: options.purpose.clone(), ..ClusterRequestSpec::default() };
            manifest(&key, client.own_metadata().await?, spec)?
        }
    };
    let (ttl, shared_with) = (ttl.map(format_duration), options.shared_with.as_ref().map(|users| users.join(",")));
    let settings =
        [(well_known::TTL, &ttl), (well_known::FOR_ACCOUNT, &options.account), (well_known::SHARED_WITH, &shared_with)];
    for (annotation, value) in
        options.constraints().chain(settings.into_iter().filter_map(|(key, value)| Some((key, value.as_deref()?))))
    {
        request.set_annotation(annotation, value);
    }

    if let Some(lease) = lease {
        request.set_annotation(well_known::LEASE, &format_duration(lease));
    }
    options.labels.iter().for_each(|(key, value)| request.set_label(key, value));
    let mut objects = vec![request];
    // An AccessRequest that exists is left alone, since its author may have chosen narrower rights.
    if is_new || existing_access.is_none() {
        objects.push(admin_access(client, &key).await?);
    }
    client.report(Progress::Step(format!("requesting {name} for the purpose {}", options.purpose)));
    operation.submit(Action::Apply, &objects).await?;
    Ok(is_new)
}

/// The manifest of the AccessRequest that goes with a ClusterRequest.
async fn admin_access(client: &Client, request: &Key) -> anyhow::Result<Value> {
    let admin = RoleRef { kind: RoleKind::ClusterRole, name: "cluster-admin".into(), namespace: None };
    let spec = AccessRequestSpec {
        request_ref: Some(request.into()),
        token: Some(Rights { role_refs: vec![admin], ..Rights::default() }),
        ..AccessRequestSpec::default()
    };
    let mut metadata = client.own_metadata().await?;
    metadata.annotations.get_or_insert_default().insert(well_known::PAIRED.into(), "true".into());
    manifest(&client.key(Kind::AccessRequest, request.name())?, metadata, spec)
}

fn is_access_to(access: &AccessRequest, request: &Key) -> bool {
    access.spec.request_ref == Some(request.into())
}

/// Waits until the request has a cluster. The inner error is the scheduler's reason for refusing it.
async fn wait_for_assignment(operation: &mut Operation<'_>, name: &str) -> anyhow::Result<Result<(), String>> {
    let mut stalled_since = None;
    loop {
        let request = operation.read::<ClusterRequestSpec>(name).await?;
        let status = request.context("the request was deleted while it waited")?.object.status;
        if status.detail.cluster.is_some() {
            return Ok(Ok(()));
        }
        stalled_since = status.is_stalled().then(|| stalled_since.unwrap_or_else(Instant::now));
        match stalled_since {
            Some(since) if since.elapsed() > STALL_GRACE => return Ok(Err(status.message().into())),
            Some(_) => operation.pause("").await?,
            None => operation.pause(status.message()).await?,
        }
    }
}

/// Resolves if the worker refuses to make the request's cluster, with the cause.
async fn wait_for_refusal(client: &Client, name: &str) -> String {
    loop {
        tokio::time::sleep(STALL_GRACE).await;
        if let Ok(Some(request)) = client.get::<ClusterRequestSpec>(name).await
            && request.status.reason() == Reason::ClusterRefused
        {
            return request.status.message().into();
        }
    }
}

/// The objects that releasing this name deletes: a ClusterRequest with its AccessRequest, or a standalone AccessRequest
/// that a user has made for a Cluster.
async fn releasable(operation: &mut Operation<'_>, name: &str) -> anyhow::Result<Vec<(Meta, Value)>> {
    let key = operation.client.key(Kind::ClusterRequest, name)?;
    let (access, request) =
        (operation.read::<AccessRequestSpec>(name).await?, operation.read::<ClusterRequestSpec>(name).await?);
    let stands_alone =
        |access: &AccessRequest| request.is_none() && access.spec.request_ref.is_none() && access.user().is_some();
    let access = access.filter(|access| is_access_to(&access.object, &key) || stands_alone(&access.object));
    Ok(access
        .map(|stored| (stored.object.meta, stored.json))
        .into_iter()
        .chain(request.map(|stored| (stored.object.meta, stored.json)))
        .collect())
}

/// Deletes the objects that [`releasable`] finds, without waiting for them to go. Returns whether there were any.
async fn delete(operation: &mut Operation<'_>, name: &str) -> anyhow::Result<bool> {
    let (client, mut objects) = (operation.client, Vec::new());
    for (meta, json) in releasable(operation, name).await? {
        let user = client.user().await?;
        let is_forced = meta.annotation(well_known::FORCED_BY).is_some_and(|by| well_known::is_same_user(by, &user));
        if !is_forced && !meta.is_deleting() {
            client.check_owner(name, &meta, "To end it all the same, add --force").await?;
        }
        // These manifests have uids, so an event that is applied late cannot delete newer requests of the same name.
        objects.push(json);
    }
    if !objects.is_empty() {
        operation.submit(Action::Delete, &objects).await?;
    }
    Ok(!objects.is_empty())
}

async fn delete_and_wait(operation: &mut Operation<'_>, name: &str) -> anyhow::Result<bool> {
    let existed = delete(operation, name).await?;
    if existed {
        wait_for_deletion(operation, name).await?;
    }
    Ok(existed)
}

async fn wait_for_deletion(operation: &mut Operation<'_>, name: &str) -> anyhow::Result<()> {
    wait_while_terminating::<AccessRequestSpec>(operation, name).await?;
    wait_while_terminating::<ClusterRequestSpec>(operation, name).await
}

async fn wait_while_terminating<S: Spec>(operation: &mut Operation<'_>, name: &str) -> anyhow::Result<()> {
    loop {
        let object = operation.read::<S>(name).await?.map(|stored| stored.object);
        let Some(object) = object.filter(|object| object.meta.is_deleting()) else { return Ok(()) };
        operation.pause(if object.is_observed() { object.status.message() } else { "" }).await?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn existing() -> ClusterRequest {
        let spec = ClusterRequestSpec { purpose: "dev".into(), ..ClusterRequestSpec::default() };
        ClusterRequest::local(Key::platform(Kind::ClusterRequest, "default", "mine").unwrap(), spec)
    }

    #[test]
    fn asking_again_never_brings_the_expiry_forward() {
        let hours = |hours: u64| Duration::from_secs(hours * 3600);
        let with_ttl = |ttl: Option<u64>| ClusterOptions { ttl: ttl.map(hours), ..ClusterOptions::new("dev") };
        let mut request = existing();
        assert!(with_ttl(Some(100)).would_shorten(&request), "without an expiry, it lives for ever");
        request.status.detail.expires_at = Some(request.meta.creation_timestamp + hours(2));
        let shortens = [None, Some(1), Some(2), Some(3)].map(|ttl| with_ttl(ttl).would_shorten(&request));
        assert_eq!(shortens, [false, true, false, false]);

        let with_lease = |lease: Option<u64>| ClusterOptions { lease: lease.map(hours), ..ClusterOptions::new("dev") };
        assert!(with_lease(Some(1)).would_shorten_lease(&request), "nobody renews a lease on it yet");
        request.meta.annotations.insert(well_known::LEASE.into(), "2h".into());
        let shortens = [None, Some(1), Some(2), Some(3)].map(|lease| with_lease(lease).would_shorten_lease(&request));
        assert_eq!(shortens, [false, true, false, false]);
    }

    #[test]
    fn the_purpose_never_changes_and_a_constraint_only_before_assignment() {
        let versioned = ClusterOptions { kubernetes_version: Some("1.34".into()), ..ClusterOptions::new("dev") };
        let mut request = existing();
        assert!(ClusterOptions::new("ci").check_against(&request).is_err());
        assert!(versioned.check_against(&request).is_ok());

        request.status.detail.cluster = Some(Ref::default());
        assert!(versioned.check_against(&request).is_err());
        request.meta.annotations.insert(well_known::WANTED_VERSION.into(), "1.34".into());
        assert!(versioned.check_against(&request).is_ok());
        assert!(ClusterOptions::new("dev").check_against(&request).is_ok());
    }
}
