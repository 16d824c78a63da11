//! Finds the snapshot that a new cluster starts from, and checks that the snapshot fits the cluster's template. A
//! cluster that starts from a snapshot is a *fork*.

use berth_model::{
    Explanation, Key, Kind, Known, Readiness, Reason,
    kinds::{phase::PENDING, *},
    version, well_known,
};

use crate::{desired::DesiredCluster, index::View};

/// How a new cluster starts from a snapshot.
pub(crate) struct Fork<'a> {
    pub snapshot: &'a ClusterSnapshot,
    source: &'a SnapshotSource,
    /// The snapshot's minor release of Kubernetes, if the profile offers it.
    version: Option<String>,
}

/// How a new cluster starts: from a snapshot, or empty (`Ok(None)`). `Err` is the status that says why the snapshot
/// cannot be used.
pub(crate) type Start<'a> = Result<Option<Fork<'a>>, Readiness>;

/// The ProviderConfig behind a cluster's profile; `None` if either is missing, or the provider is not Berth's.
pub(crate) fn config_of<'a>(view: &View<'a>, cluster: &ClusterSpec) -> Known<Option<&'a ProviderConfig>> {
    let profile = view.follow::<ClusterProfileSpec>(cluster.profile_key())?.filter(|profile| profile.is_ours());
    Ok(view.follow::<ProviderConfigSpec>(profile.and_then(|profile| profile.config_key()))?.map(|config| &**config))
}

fn stalled<'a>(reason: Reason, cause: String, remedy: &str) -> Known<Start<'a>> {
    Ok(Err(Readiness::stalled(PENDING, reason, Explanation::new(cause, remedy))))
}

/// How a request's new cluster starts: from its own snapshot, or else from its purpose's.
pub(crate) fn for_request<'a>(view: &View<'a>, desired: &DesiredCluster) -> Known<Start<'a>> {
    match desired.request.snapshot_key() {
        None => for_purpose(view, desired.purpose, desired.version),
        Some(None) => stalled(
            Reason::SnapshotNotFound,
            format!("the annotation {} names no snapshot that this request can use", well_known::SNAPSHOT),
            "Name one in the request's own namespace, in the platform plane",
        ),
        Some(Some(_)) if desired.purpose.is_shared() => stalled(
            Reason::SnapshotUnusable,
            "a Shared cluster cannot start from one tenant's snapshot".into(),
            "Ask for an Exclusive purpose",
        ),
        Some(Some(key)) => from_snapshot(view, &key, &desired.purpose.template.spec, desired.version),
    }
}

/// How a purpose's new clusters start: from the purpose's snapshot if it has one, and otherwise empty.
pub(crate) fn for_purpose<'a>(view: &View<'a>, purpose: &Purpose, version: Option<&str>) -> Known<Start<'a>> {
    let key = purpose
        .snapshot
        .as_ref()
        .and_then(|named| Key::platform(Kind::ClusterSnapshot, &named.namespace, &named.name).ok());
    key.map_or(Ok(Ok(None)), |key| from_snapshot(view, &key, &purpose.template.spec, version))
}

fn from_snapshot<'a>(view: &View<'a>, key: &Key, template: &ClusterSpec, version: Option<&str>) -> Known<Start<'a>> {
    let Some(snapshot) = view.get::<ClusterSnapshotSpec>(key)?.filter(|snapshot| !snapshot.meta.is_deleting()) else {
        return stalled(
            Reason::SnapshotNotFound,
            format!("there is no {key}, or its time to live has passed"),
            "Make it with `berth snapshot`",
        );
    };
    let Some(source) = snapshot.status.detail.source.as_ref().filter(|_| snapshot.status.is_ready()) else {
        let status = if snapshot.status.is_stalled() { Readiness::stalled } else { Readiness::reconciling };
        return Ok(Err(status(
            PENDING,
            Reason::SnapshotNotReady,
            format!("{key} is not saved: {}", snapshot.status.message()),
        )));
    };
    let unusable = |cause: String| {
        stalled(
            Reason::SnapshotUnusable,
            format!("{key} {cause}"),
            "Ask for a purpose like the one that it was made from",
        )
    };
    let (name, snapshot_version) = (&template.profile, &source.kubernetes_version);
    let config = config_of(view, template)?;
    let Some(config) =
        config.filter(|config| config.spec.driver() == source.driver && config.spec.provider == source.provider)
    else {
        return unusable(format!(
            "is of the driver {} in the provider group {}, and the profile {name} is not",
            source.driver, source.provider
        ));
    };
    let profiles = config.spec.profiles.iter().filter(|profile| profile.name == *name);
    let nodes = profiles
        .flat_map(|profile| ["nodes", "simulatedNodes"].map(|count| profile.parameters.get(count)?.as_u64()))
        .flatten()
        .max()
        .unwrap_or_default();
    if nodes < source.nodes.into() {
        return unusable(format!("needs {} nodes, and the profile {name} has {nodes}", source.nodes));
    }
    if let Some(wanted) =
        version.or(template.version()).filter(|wanted| version::is_older_minor(wanted, snapshot_version))
    {
        return unusable(format!("is of Kubernetes {snapshot_version}, which is newer than {wanted}"));
    }
    let offered = view
        .follow::<ClusterProfileSpec>(template.profile_key())?
        .into_iter()
        .flat_map(|profile| &profile.spec.supported_versions);
    let mut all = offered.clone().peekable();
    if all.peek().is_some() && all.all(|offer| version::is_older_minor(&offer.version, snapshot_version)) {
        return unusable(format!(
            "is of Kubernetes {snapshot_version}, which is newer than all that the profile {name} offers"
        ));
    }
    let minor = snapshot_version.rsplit_once('.').map(|(minor, _)| minor);
    let version = minor
        .filter(|minor| offered.into_iter().any(|offer| version::satisfies(&offer.version, minor)))
        .map(Into::into);
    Ok(Ok(Some(Fork { snapshot, source, version })))
}

impl Fork<'_> {
    /// Annotates a new Cluster with the snapshot from which its worker must start it, and with the host that has the
    /// snapshot. If the Cluster names no Kubernetes version, it gets the snapshot's minor release, where that is
    /// offered.
    pub fn apply_to(&self, cluster: &mut Cluster) {
        let annotations = &mut cluster.meta.annotations;
        annotations.insert(well_known::SNAPSHOT.into(), Ref::from(&self.snapshot.key).to_string());
        annotations.insert(well_known::SNAPSHOT_UID.into(), self.snapshot.meta.uid.clone());
        annotations.extend(self.source.host.clone().map(|host| (well_known::HOST.into(), host)));
        if cluster.spec.version().is_none() && self.version.is_some() {
            cluster.spec.kubernetes = Some(Kubernetes { version: self.version.clone() });
        }
    }
}
