//! From an AccessRequest to the grant that it may have.

use berth_model::{Key, Kind, Known, Object, Spec, Time, Unknown, Verdict, Write, duration, kinds::*, marks, names};
use serde_json::json;

use crate::{Term, View, home, policy};

/// Why there is no grant.
pub(crate) enum Obstacle {
    Unknown,
    Verdict(Verdict),
}

impl From<Unknown> for Obstacle {
    fn from(_: Unknown) -> Self {
        Self::Unknown
    }
}

impl From<Verdict> for Obstacle {
    fn from(verdict: Verdict) -> Self {
        Self::Verdict(verdict)
    }
}

/// An allowed request.
pub(crate) struct Decision<'a> {
    pub cluster: &'a Cluster,
    pub profile: &'a ClusterProfile,
    /// The ClusterRequest whose binding is the proof.
    pub holder: &'a ClusterRequest,
    /// The Access to make; `None` if a foreign provider serves the request itself.
    pub access: Option<AccessSpec>,
}

/// When a request's time to live ends.
pub(crate) fn expiry(request: &AccessRequest) -> Result<Option<Time>, Verdict> {
    let ttl = request.spec.ttl.as_deref().map(duration::parse).transpose();
    let ttl = ttl.map_err(|fault| Verdict::stalled(phase::PENDING, "InvalidTTL", format!("spec.ttl: {fault}")))?;
    Ok(ttl.and_then(|ttl| request.meta.creation_timestamp.checked_add_signed(ttl)))
}

pub(crate) fn decide<'a>(view: &View<'a>, request: &AccessRequest) -> Known<Result<Decision<'a>, Verdict>> {
    match authorize(view, request) {
        Ok(decision) => Ok(Ok(decision)),
        Err(Obstacle::Verdict(verdict)) => Ok(Err(verdict)),
        Err(Obstacle::Unknown) => Err(Unknown),
    }
}

fn denied(message: impl Into<String>) -> Verdict {
    Verdict::stalled(phase::DENIED, "NotAllowed", message)
}

fn authorize<'a>(view: &View<'a>, request: &AccessRequest) -> Result<Decision<'a>, Obstacle> {
    let own_expiry = expiry(request)?;
    let cluster = find_cluster(view, request)?;
    let holder = find_holder(view, request, cluster)?;
    let profile = view.follow::<ClusterProfileSpec>(cluster.spec.profile_key())?.ok_or_else(|| {
        let message = format!(
            "{} has the profile {:?}, which does not exist. Publish a ProviderConfig that offers it",
            cluster.key, cluster.spec.profile
        );
        Verdict::stalled(phase::PENDING, "ProfileNotFound", message)
    })?;
    for (label, value) in routing_labels(profile) {
        if let Some(preset) = request.meta.label(label).filter(|preset| *preset != value) {
            let message = format!("the label {label} is {preset:?}, but the cluster's is {value:?}. Remove the label");
            return Err(Verdict::stalled(phase::PENDING, "WrongLabel", message).into());
        }
    }
    let is_shared = cluster.spec.tenancy == Tenancy::Shared || cluster.tenants().nth(1).is_some();
    if !profile.is_ours() {
        if !request.key.plane().is_platform() {
            let message = format!("the provider of {} serves requests in the platform plane only", cluster.key);
            return Err(Verdict::stalled(phase::PENDING, "Unsupported", message).into());
        }
        if is_shared {
            return Err(denied(format!(
                "{} is Shared, and its provider cannot confine a request to a namespace of its own",
                cluster.key
            ))
            .into());
        }
        return Ok(Decision { cluster, profile, holder, access: None });
    }
    let Some(asked) = &request.spec.token else {
        return Err(Verdict::stalled(
            phase::PENDING,
            "Unsupported",
            "this cluster's driver grants tokens only. Ask for spec.token in place of spec.oidc",
        )
        .into());
    };
    if let Some(role) = asked
        .role_refs
        .iter()
        .find(|role| role.kind == RoleKind::Role && role.namespace.as_deref().unwrap_or_default().is_empty())
    {
        return Err(Verdict::stalled(
            phase::PENDING,
            "InvalidReference",
            format!("the Role {} in roleRefs needs a namespace", role.name),
        )
        .into());
    }
    let home_namespace = is_shared.then(|| home::namespace(holder));
    let is_paired = request.meta.flag(marks::PAIRED);
    let rights = match &home_namespace {
        None => asked.clone(),
        Some(home) if is_paired => policy::home_admin(home),
        Some(home) => policy::within_home(asked, home).map_err(denied)?,
    };
    let expires_at = own_expiry.into_iter().chain(holder.status.detail.expires_at.filter(|_| is_paired)).min();
    let access = AccessSpec { token: Some(rights), home_namespace, expires_at, ..blank_access(cluster, request) };
    Ok(Decision { cluster, profile, holder, access: Some(access) })
}

/// The labels by which a provider knows its requests.
pub(crate) fn routing_labels(profile: &ClusterProfile) -> [(&'static str, &str); 2] {
    [(marks::PROVIDER, &profile.spec.provider_ref.name), (marks::PROFILE, profile.key.name())]
}

/// The key of the ClusterRequest that a request names.
pub(crate) fn named_request(request: &AccessRequest) -> Option<Key> {
    let Ref { name, namespace } = request.spec.request_ref.as_ref()?;
    Key::new(request.key.plane(), Kind::ClusterRequest, namespace, name).ok()
}

fn find_cluster<'a>(view: &View<'a>, request: &AccessRequest) -> Result<&'a Cluster, Obstacle> {
    let waiting = |reason, message: String| Verdict::working(phase::PENDING, reason, message);
    let reference = match (&request.spec.cluster_ref, &request.spec.request_ref) {
        (Some(cluster), _) => cluster,
        (None, Some(Ref { name, namespace })) => {
            if namespace != request.key.namespace() {
                return Err(denied(format!("requestRef is in the namespace {namespace}, and only a ClusterRequest of this request's own namespace gives a right to a cluster")).into());
            }
            let named = view.follow::<ClusterRequestSpec>(named_request(request))?;
            let named = named.ok_or_else(|| {
                waiting("RequestNotFound", format!("the ClusterRequest {namespace}/{name} does not exist"))
            })?;
            named.status.detail.cluster.as_ref().ok_or_else(|| match named.status.message() {
                "" => waiting("WaitingForAssignment", format!("{} has no cluster yet", named.key)),
                cause => waiting("WaitingForAssignment", format!("{} has no cluster yet: {cause}", named.key)),
            })?
        }
        (None, None) => {
            return Err(
                Verdict::stalled(phase::PENDING, "InvalidReference", "set spec.requestRef or spec.clusterRef").into()
            );
        }
    };
    let missing = || {
        let Ref { name, namespace } = reference;
        waiting(
            "ClusterNotFound",
            format!(
                "the Cluster {namespace}/{name} does not exist. If it was released, delete this request: clusterRef cannot change"
            ),
        )
    };
    Ok(view.follow(reference.cluster())?.ok_or_else(missing)?)
}

/// A request's own status and labels prove nothing. The binding on the platform's Cluster does.
fn find_holder<'a>(
    view: &View<'a>,
    request: &AccessRequest,
    cluster: &Cluster,
) -> Result<&'a ClusterRequest, Obstacle> {
    let (plane, namespace) = (request.key.plane(), request.key.namespace());
    let holding = Term::Holding(plane.clone(), namespace.into(), cluster.key.clone());
    // With a requestRef, another tenant of the same namespace must not stand in: each has a namespace of its own.
    let is_meant = |key: &&Key| {
        cluster.spec.tenancy == Tenancy::Exclusive
            || request.spec.request_ref.as_ref().is_none_or(|named| *named == Ref::from(*key))
    };
    for key in view.keys(holding).filter(is_meant) {
        if let Some(holder) = view
            .get::<ClusterRequestSpec>(key)?
            .filter(|holder| !holder.meta.is_deleting() && cluster.binds(&holder.tenant()))
        {
            return Ok(holder);
        }
    }
    Err(denied(format!("no ClusterRequest in the namespace {namespace} of plane {plane} holds {}. Only such a request gives a right to it", cluster.key)).into())
}

/// An Access on a cluster for a request, with no rights.
pub(crate) fn blank_access<S: Spec>(cluster: &Cluster, request: &Object<S>) -> AccessSpec {
    let key = &request.key;
    AccessSpec {
        cluster: cluster.key.name().into(),
        cluster_uid: cluster.meta.uid.clone(),
        request: Requester {
            plane: key.plane().to_string(),
            namespace: key.namespace().into(),
            name: key.name().into(),
            uid: request.meta.uid.clone(),
        },
        ..AccessSpec::default()
    }
}

/// `<cluster>.<suffix>`, so that one subject filter selects one cluster's grants.
pub(crate) fn access_key(cluster: &Cluster, spec: &AccessSpec) -> Known<Key> {
    let suffix = names::long_hash(&[&spec.request.plane, &spec.request.uid, &spec.cluster_uid]);
    Key::platform(Kind::Access, cluster.key.namespace(), &format!("{}.{suffix}", names::shorten(&spec.cluster, 236)))
        .map_err(|_| Unknown)
}

pub(crate) fn create_access(key: &Key, spec: &AccessSpec) -> Write {
    Write::create(key, json!({"metadata": {"finalizers": [marks::ACCESS_FINALIZER]}, "spec": spec}))
}
