//! From an AccessRequest to the grant that it may have.

use berth_model::{
    Key, Kind, Known, Object, Spec, Time, Unknown, Verdict, Write, duration, kinds::*, marks, names, node_access,
};
use serde_json::json;

use crate::{Term, View, approval::AWAITING_APPROVAL, home, policy, shared, space};

/// Why there is no grant.
enum Obstacle<'a> {
    Unknown,
    Held(Box<Held<'a>>),
}

/// A request that is not allowed, or not yet.
pub(crate) struct Held<'a> {
    pub verdict: Verdict,
    /// The cluster that it is for, once that is known.
    pub cluster: Option<&'a Cluster>,
}

impl From<Unknown> for Obstacle<'_> {
    fn from(_: Unknown) -> Self {
        Self::Unknown
    }
}

impl From<Verdict> for Obstacle<'_> {
    fn from(verdict: Verdict) -> Self {
        Self::Held(Box::new(Held { verdict, cluster: None }))
    }
}

impl Held<'_> {
    /// An approver has to see which cluster is meant, so such a request gets its clusterRef early.
    pub fn awaits_approval(&self) -> bool {
        self.verdict.reason() == AWAITING_APPROVAL
    }
}

/// An allowed request.
pub(crate) struct Decision<'a> {
    pub cluster: &'a Cluster,
    pub profile: &'a ClusterProfile,
    /// The ClusterRequest whose namespace on a Shared cluster the grant is confined to.
    pub tenant: Option<&'a ClusterRequest>,
    /// What allows it, for the audit log.
    pub cause: String,
    /// When its time to live, or its policy's limit, ends it.
    pub ends: Option<Time>,
    /// The Access to make; `None` if a foreign provider serves the request itself.
    pub access: Option<AccessSpec>,
}

/// When a request's time to live ends.
pub(crate) fn expiry(request: &AccessRequest) -> Result<Option<Time>, Verdict> {
    let ttl = request.spec.ttl.as_deref().map(duration::parse).transpose();
    let ttl = ttl.map_err(|fault| Verdict::stalled(phase::PENDING, "InvalidTTL", format!("spec.ttl: {fault}")))?;
    Ok(ttl.and_then(|ttl| request.meta.creation_timestamp.checked_add_signed(ttl)))
}

pub(crate) fn decide<'a>(view: &View<'a>, request: &AccessRequest) -> Known<Result<Decision<'a>, Held<'a>>> {
    match authorize(view, request) {
        Ok(decision) => Ok(Ok(decision)),
        Err(Obstacle::Held(held)) => Ok(Err(*held)),
        Err(Obstacle::Unknown) => Err(Unknown),
    }
}

fn invalid(reason: &str, message: String) -> Verdict {
    Verdict::stalled(phase::PENDING, reason, message)
}

fn authorize<'a>(view: &View<'a>, request: &AccessRequest) -> Result<Decision<'a>, Obstacle<'a>> {
    let own_end = expiry(request)?;
    let space = space::of(view, request)?;
    if let Some(wait) = space.and_then(space::wait) {
        return Err(wait.into());
    }
    let cluster = find_cluster(view, request, space.and_then(Space::cluster))?;
    let space = space.filter(|space| space.cluster_key().as_ref() == Some(&cluster.key));
    let profile = view.follow::<ClusterProfileSpec>(cluster.spec.profile_key())?;
    let is_foreign = profile.is_some_and(|profile| !profile.is_ours());
    let mut spec = AccessSpec {
        request: request.requester(),
        token: request.spec.token.clone(),
        oidc: request.spec.oidc.clone(),
        issuer_ca: request.meta.annotation(marks::ISSUER_CA).filter(|_| request.spec.oidc.is_some()).map(Into::into),
        expires_at: own_end,
        lasting_token: own_end.is_some(),
        ..blank_access(cluster, request)
    };
    let mut tenant = None;
    let cause = match by_default(view, request, cluster, space, is_foreign)? {
        Ok(Ground::Space(space, rights, removals)) => {
            (spec.token, spec.space, spec.removals) = (Some(rights), Some(space.key.name().into()), removals);
            format!("it is in the space {} of the account {:?}", space.key.name(), space.account())
        }
        Ok(Ground::Holder(holder, confined)) => {
            if let Some(end) = holder.status.detail.expires_at.filter(|_| request.meta.flag(marks::PAIRED)) {
                (spec.expires_at, spec.lasting_token) = (own_end.into_iter().chain([end]).min(), true);
            }
            if confined.is_some() {
                (spec.token, spec.home_namespace, tenant) = (confined, Some(home::namespace(holder)), Some(holder));
            }
            format!("{} in plane {} holds {}", holder.key, request.key.plane(), cluster.key)
        }
        Err(refusal) => {
            let held = |verdict| Obstacle::Held(Box::new(Held { verdict, cluster: Some(cluster) }));
            let policy::Allowed { policy, ends, approvers } =
                policy::judge(view, request, cluster, &refusal).map_err(held)?;
            let approved =
                if approvers.is_empty() { String::new() } else { format!(", approved by {}", approvers.join(", ")) };
            let cause = format!("the AccessPolicy {policy} allows it{approved}");
            (spec.expires_at, spec.policy) = (own_end.into_iter().chain(ends).min(), Some(policy));
            cause
        }
    };
    let profile = profile.ok_or_else(|| {
        invalid(
            "ProfileNotFound",
            format!(
                "{} has the profile {:?}, which does not exist. Publish a ProviderConfig that offers it",
                cluster.key, cluster.spec.profile
            ),
        )
    })?;
    check_servable(request, cluster, profile)?;
    Ok(Decision { cluster, profile, tenant, cause, ends: spec.expires_at, access: (!is_foreign).then_some(spec) })
}

/// What the default policy allows a request for.
enum Ground<'a> {
    /// A ClusterRequest beside it holds the cluster. On a Shared one, its rights are confined.
    Holder(&'a ClusterRequest, Option<Rights>),
    /// It is in a space on the cluster. See [`space::allow`].
    Space(&'a Space, Rights, Option<u32>),
}

/// The ground on which the default policy allows a request, or why it does not.
fn by_default<'a>(
    view: &View<'a>,
    request: &AccessRequest,
    cluster: &Cluster,
    space: Option<&'a Space>,
    is_foreign: bool,
) -> Known<Result<Ground<'a>, String>> {
    if let Some(policy) = policy::replacement(view, request, cluster) {
        return Ok(Err(format!("{policy} replaces the default policy here")));
    }
    if let Some(space) = space.filter(|_| !is_foreign) {
        return Ok(space::allow(view, space, request)?.map(|(rights, removals)| Ground::Space(space, rights, removals)));
    }
    let Some(holder) = find_holder(view, request, cluster)? else {
        let (plane, namespace) = (request.key.plane(), request.key.namespace());
        return Ok(Err(format!(
            "no ClusterRequest in the namespace {namespace} of plane {plane} holds {}",
            cluster.key
        )));
    };
    if cluster.spec.tenancy == Tenancy::Exclusive && cluster.tenants().nth(1).is_none() {
        return Ok(node_access::cluster_refusal(view, holder, cluster)?.map_or(Ok(Ground::Holder(holder, None)), Err));
    }
    let home = home::namespace(holder);
    let rights = match &request.spec.token {
        _ if is_foreign => Err(format!(
            "{} is Shared, and its provider cannot confine a request to a namespace of its own",
            cluster.key
        )),
        None => Err(format!("{} is Shared, and an issuer would be trusted by all of it", cluster.key)),
        Some(_) if request.meta.flag(marks::PAIRED) => Ok(shared::home_admin(&home)),
        Some(asked) => shared::within_home(asked, &home),
    };
    Ok(rights.map(|rights| Ground::Holder(holder, Some(rights))))
}

/// Finds what would keep the cluster's provider from serving a request as it was authorized.
fn check_servable(request: &AccessRequest, cluster: &Cluster, profile: &ClusterProfile) -> Result<(), Verdict> {
    for (label, value) in routing_labels(profile) {
        if let Some(preset) = request.meta.label(label).filter(|preset| *preset != value) {
            return Err(invalid(
                "WrongLabel",
                format!("the label {label} is {preset:?}, but the cluster's is {value:?}. Remove the label"),
            ));
        }
    }
    if !profile.is_ours() && !request.key.plane().is_platform() {
        return Err(invalid(
            "Unsupported",
            format!("the provider of {} serves requests in the platform plane only", cluster.key),
        ));
    }
    for role in request.spec.rights().role_refs {
        match (role.kind, role.namespace.as_deref().unwrap_or_default()) {
            (RoleKind::Role, "") => {
                return Err(invalid(
                    "InvalidReference",
                    format!("the Role {} in roleRefs needs a namespace", role.name),
                ));
            }
            (RoleKind::ClusterRole, namespace) if !namespace.is_empty() && !profile.is_ours() => {
                let message = format!(
                    "the provider of {} would bind the ClusterRole {} everywhere, not only in {namespace}. Ask for permissions there",
                    cluster.key, role.name
                );
                return Err(invalid("Unsupported", message));
            }
            _ => {}
        }
    }
    Ok(())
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

/// A request in a space that names no cluster means the space's, which is `home`.
fn find_cluster<'a>(view: &View<'a>, request: &AccessRequest, home: Option<Ref>) -> Result<&'a Cluster, Obstacle<'a>> {
    let waiting = |reason, message: String| Verdict::working(phase::PENDING, reason, message);
    let reference = match (&request.spec.cluster_ref, &request.spec.request_ref) {
        (Some(cluster), _) => cluster,
        (None, Some(Ref { name, namespace })) => {
            let named = view.follow::<ClusterRequestSpec>(named_request(request))?;
            let named = named.ok_or_else(|| {
                waiting("RequestNotFound", format!("the ClusterRequest {namespace}/{name} does not exist"))
            })?;
            named.status.detail.cluster.as_ref().ok_or_else(|| {
                match if namespace == request.key.namespace() { named.status.message() } else { "" } {
                    "" => waiting("WaitingForAssignment", format!("{} has no cluster yet", named.key)),
                    cause => waiting("WaitingForAssignment", format!("{} has no cluster yet: {cause}", named.key)),
                }
            })?
        }
        (None, None) => {
            home.as_ref().ok_or_else(|| invalid("InvalidReference", "set spec.requestRef or spec.clusterRef".into()))?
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
fn find_holder<'a>(view: &View<'a>, request: &AccessRequest, cluster: &Cluster) -> Known<Option<&'a ClusterRequest>> {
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
            return Ok(Some(holder));
        }
    }
    Ok(None)
}

/// An Access on a cluster for a request, with no rights.
pub(crate) fn blank_access<S: Spec>(cluster: &Cluster, request: &Object<S>) -> AccessSpec {
    AccessSpec {
        cluster: cluster.key.name().into(),
        cluster_uid: cluster.meta.uid.clone(),
        request: Requester::of(request),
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
