//! Decides whether an AccessRequest is allowed, and with which rights.

use berth_model::{
    Explanation, Key, Kind, Known, Readiness, Reason, Time, Unknown, duration, kinds::*, node_access, well_known,
};

use crate::{
    access,
    approval::Approved,
    index::{Term, View},
    owner, policy, shared_cluster, space, tenant_namespace,
};

/// Why a request is not granted. It lets `authorize` use `?` both for state that is unknown and for a refusal.
enum NotGranted<'a> {
    Unknown,
    Withheld(Box<Withheld<'a>>),
}

/// A request that is not allowed, or not yet.
pub(crate) struct Withheld<'a> {
    pub status: Readiness,
    /// The cluster that the request is for. It is set only if the AccessPolicies have withheld the request.
    pub cluster: Option<&'a Cluster>,
}

impl From<Unknown> for NotGranted<'_> {
    fn from(_: Unknown) -> Self {
        Self::Unknown
    }
}

impl From<Readiness> for NotGranted<'_> {
    fn from(status: Readiness) -> Self {
        Self::Withheld(Box::new(Withheld { status, cluster: None }))
    }
}

impl Withheld<'_> {
    /// Whether the request lacks only approvals. An approver has to see which cluster is meant, so such a request gets
    /// its clusterRef before it is granted.
    pub fn awaits_approval(&self) -> bool {
        self.status.reason() == Reason::AwaitingApproval
    }
}

/// An allowed request.
pub(crate) struct Decision<'a> {
    pub cluster: &'a Cluster,
    pub profile: &'a ClusterProfile,
    /// The ClusterRequest whose namespace on a Shared cluster the grant is confined to.
    pub tenant: Option<&'a ClusterRequest>,
    /// Why the request is allowed, for the audit log.
    pub cause: String,
    /// When the grant expires: at the end of the request's time to live or of its policy's `maxTTL`, whichever is
    /// first.
    pub expires_at: Option<Time>,
    /// The spec of the Access to create; `None` if a foreign provider serves the request itself.
    pub access: Option<AccessSpec>,
}

/// When a request expires according to its `spec.ttl`.
pub(crate) fn expiry(request: &AccessRequest) -> Result<Option<Time>, Readiness> {
    let ttl = request.spec.ttl.as_deref().map(duration::parse).transpose();
    let ttl =
        ttl.map_err(|error| Readiness::stalled(phase::PENDING, Reason::InvalidTTL, format!("spec.ttl: {error}")))?;
    Ok(ttl.and_then(|ttl| request.meta.creation_timestamp.checked_add_signed(ttl)))
}

/// Decides on a request as it is now. Nothing is remembered of earlier decisions.
pub(crate) fn decide<'a>(view: &View<'a>, request: &AccessRequest) -> Known<Result<Decision<'a>, Withheld<'a>>> {
    match authorize(view, request) {
        Ok(decision) => Ok(Ok(decision)),
        Err(NotGranted::Withheld(withheld)) => Ok(Err(*withheld)),
        Err(NotGranted::Unknown) => Err(Unknown),
    }
}

fn invalid(reason: Reason, message: impl Into<Explanation>) -> Readiness {
    Readiness::stalled(phase::PENDING, reason, message)
}

fn authorize<'a>(view: &View<'a>, request: &AccessRequest) -> Result<Decision<'a>, NotGranted<'a>> {
    let ttl_end = expiry(request)?;
    let space = space::of(view, request)?;
    if let Some(wait) = space.and_then(space::not_open) {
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
        issuer_ca: request
            .meta
            .annotation(well_known::ISSUER_CA)
            .filter(|_| request.spec.oidc.is_some())
            .map(Into::into),
        expires_at: ttl_end,
        lasting_token: ttl_end.is_some(),
        ..access::empty_spec(cluster, request)
    };
    let (mut tenant, mut held_by) = (None, None);
    let cause = match default_policy(view, request, cluster, space, is_foreign)? {
        Ok(Basis::Space(space, rights, removals)) => {
            (spec.token, spec.space, spec.removals) = (Some(rights), Some(space.key.name().into()), removals);
            format!("it is in the space {} of the account {:?}", space.key.name(), space.account())
        }
        Ok(Basis::Holder(holder, confined_rights)) => {
            held_by = Some(holder);
            if let Some(end) = holder.status.detail.latest_end().filter(|_| request.meta.flag(well_known::PAIRED)) {
                (spec.expires_at, spec.lasting_token) = (ttl_end.into_iter().chain([end]).min(), true);
            }
            if confined_rights.is_some() {
                let namespace = if holder.account().is_some() { &mut spec.space } else { &mut spec.home_namespace };
                *namespace = Some(tenant_namespace::name(holder));
                (spec.token, tenant) = (confined_rights, Some(holder));
            }
            format!("{} in plane {} holds {}", holder.key, request.key.plane(), cluster.key)
        }
        Err(refusal) => {
            let withheld = |status| NotGranted::Withheld(Box::new(Withheld { status, cluster: Some(cluster) }));
            let policy::Allowed { policy, expires_at, approved: Approved { approvers, at } } =
                policy::evaluate(view, request, cluster, refusal).map_err(withheld)?;
            let approved =
                if approvers.is_empty() { String::new() } else { format!(", approved by {}", approvers.join(", ")) };
            let cause = format!("the AccessPolicy {policy} allows it{approved}");
            // Extend the time to live by the time spent waiting for approval, so that a slow approver does not shorten
            // the grant.
            let waited = at.map(|at| at - request.meta.creation_timestamp).unwrap_or_default();
            let ttl_end = ttl_end.and_then(|end| end.checked_add_signed(waited));
            (spec.expires_at, spec.policy) = (ttl_end.into_iter().chain(expires_at).min(), Some(policy));
            cause
        }
    };
    spec.is_private = owner::is_private(view, request, held_by, spec.policy.is_some())?;
    let profile = profile.ok_or_else(|| {
        invalid(
            Reason::ProfileNotFound,
            Explanation::new(
                format!("{} has the profile {:?}, which does not exist", cluster.key, cluster.spec.profile),
                "Publish a ProviderConfig that offers it",
            ),
        )
    })?;
    check_servable(request, cluster, profile)?;
    Ok(Decision { cluster, profile, tenant, cause, expires_at: spec.expires_at, access: (!is_foreign).then_some(spec) })
}

/// Why the default policy allows a request.
enum Basis<'a> {
    /// A ClusterRequest in the same namespace holds the cluster. On a Shared cluster, the second field has the
    /// restricted rights that the request gets instead of those that it asks for.
    Holder(&'a ClusterRequest, Option<Rights>),
    /// The request is in a space on the cluster. The other fields are the rights that it gets and, where needed, the
    /// account's count of removed members. See [`space::allow`].
    Space(&'a Space, Rights, Option<u32>),
}

/// Applies the default policy. `Ok` says why it allows the request, and `Err` why it does not.
fn default_policy<'a>(
    view: &View<'a>,
    request: &AccessRequest,
    cluster: &Cluster,
    space: Option<&'a Space>,
    is_foreign: bool,
) -> Known<Result<Basis<'a>, Explanation>> {
    if let Some(policy) = policy::replacement(view, request, cluster) {
        return Ok(Err(format!("{policy} replaces the default policy here").into()));
    }
    if let Some(space) = space.filter(|_| !is_foreign) {
        return Ok(space::allow(view, space, request)?.map(|(rights, removals)| Basis::Space(space, rights, removals)));
    }
    let Some(holder) = find_holder(view, request, cluster)? else {
        let (plane, namespace) = (request.key.plane(), request.key.namespace());
        return Ok(Err(format!(
            "no ClusterRequest in the namespace {namespace} of plane {plane} holds {}",
            cluster.key
        )
        .into()));
    };
    if let Some(refusal) = owner::refusal(view, holder, request)? {
        return Ok(Err(refusal));
    }
    // Check the number of tenants as well as the spec. If a Cluster is marked Exclusive but is bound to several
    // requests, none of them may get full rights.
    if cluster.spec.tenancy == Tenancy::Exclusive && cluster.tenants().nth(1).is_none() {
        return Ok(node_access::cluster_refusal(view, holder, cluster)?.map_or(Ok(Basis::Holder(holder, None)), Err));
    }
    let own_namespace = tenant_namespace::name(holder);
    let rights = match &request.spec.token {
        _ if is_foreign => Err(format!(
            "{} is Shared, and its provider cannot confine a request to a namespace of its own",
            cluster.key
        )
        .into()),
        None => Err(format!("{} is Shared, and an issuer would be trusted by all of it", cluster.key).into()),
        Some(_) if request.meta.flag(well_known::PAIRED) => Ok(shared_cluster::admin_rights(&own_namespace)),
        Some(asked) => shared_cluster::confine(asked, &own_namespace),
    };
    Ok(rights.map(|rights| Basis::Holder(holder, Some(rights))))
}

/// Fails if the cluster's provider could not serve the request, or would give it more than was authorized.
fn check_servable(request: &AccessRequest, cluster: &Cluster, profile: &ClusterProfile) -> Result<(), Readiness> {
    for (label, value) in routing_labels(profile) {
        if let Some(preset) = request.meta.label(label).filter(|preset| *preset != value) {
            return Err(invalid(
                Reason::WrongLabel,
                Explanation::new(
                    format!("the label {label} is {preset:?}, but the cluster's is {value:?}"),
                    "Remove the label",
                ),
            ));
        }
    }
    if !profile.is_ours() && !request.key.plane().is_platform() {
        return Err(invalid(
            Reason::Unsupported,
            format!("the provider of {} serves requests in the platform plane only", cluster.key),
        ));
    }
    for role in request.spec.rights().role_refs {
        match (role.kind, role.namespace.as_deref().unwrap_or_default()) {
            (RoleKind::Role, "") => {
                return Err(invalid(
                    Reason::InvalidReference,
                    format!("the Role {} in roleRefs needs a namespace", role.name),
                ));
            }
            (RoleKind::ClusterRole, namespace) if !namespace.is_empty() && !profile.is_ours() => {
                let cause = format!(
                    "the provider of {} would bind the ClusterRole {} everywhere, not only in {namespace}",
                    cluster.key, role.name
                );
                return Err(invalid(Reason::Unsupported, Explanation::new(cause, "Ask for permissions there")));
            }
            _ => {}
        }
    }
    Ok(())
}

/// The labels by which a provider selects the AccessRequests that it should serve.
pub(crate) fn routing_labels(profile: &ClusterProfile) -> [(&'static str, &str); 2] {
    [(well_known::PROVIDER, &profile.spec.provider_ref.name), (well_known::PROFILE, profile.key.name())]
}

/// The key of the ClusterRequest in an AccessRequest's `spec.requestRef`.
pub(crate) fn named_request(request: &AccessRequest) -> Option<Key> {
    let Ref { name, namespace } = request.spec.request_ref.as_ref()?;
    Key::new(request.key.plane(), Kind::ClusterRequest, namespace, name).ok()
}

/// The cluster that a request is for: its clusterRef, else its ClusterRequest's cluster, else its space's.
fn find_cluster<'a>(
    view: &View<'a>,
    request: &AccessRequest,
    space_cluster: Option<Ref>,
) -> Result<&'a Cluster, NotGranted<'a>> {
    let waiting = |reason: Reason, message: Explanation| Readiness::reconciling(phase::PENDING, reason, message);
    let reference = match (&request.spec.cluster_ref, &request.spec.request_ref) {
        (Some(cluster), _) => cluster,
        (None, Some(Ref { name, namespace })) => {
            let named = view.follow::<ClusterRequestSpec>(named_request(request))?;
            let named = named.ok_or_else(|| {
                waiting(Reason::RequestNotFound, format!("the ClusterRequest {namespace}/{name} does not exist").into())
            })?;
            named.status.detail.cluster.as_ref().ok_or_else(|| {
                let unassigned = format!("{} has no cluster yet", named.key);
                // Quote the ClusterRequest's status only if both requests are in the same namespace. The requester may
                // have no right to read a ClusterRequest in another namespace.
                if namespace == request.key.namespace() && !named.status.message().is_empty() {
                    waiting(Reason::WaitingForAssignment, named.status.explanation().about(unassigned))
                } else {
                    waiting(Reason::WaitingForAssignment, unassigned.into())
                }
            })?
        }
        (None, None) => space_cluster
            .as_ref()
            .ok_or_else(|| invalid(Reason::InvalidReference, "set spec.requestRef or spec.clusterRef"))?,
    };
    let missing = || {
        let Ref { name, namespace } = reference;
        waiting(
            Reason::ClusterNotFound,
            Explanation::new(
                format!("the Cluster {namespace}/{name} does not exist"),
                "If it was released, delete this request: clusterRef cannot change",
            ),
        )
    };
    Ok(view.follow(reference.cluster())?.ok_or_else(missing)?)
}

/// The ClusterRequest, in the request's namespace, that holds the cluster.
///
/// A tenant plane can write anything into a ClusterRequest's status and labels, so those are used only to find
/// candidates. What proves that a candidate holds the cluster is its finalizer on the Cluster in the platform plane.
fn find_holder<'a>(view: &View<'a>, request: &AccessRequest, cluster: &Cluster) -> Known<Option<&'a ClusterRequest>> {
    let (plane, namespace) = (request.key.plane(), request.key.namespace());
    let assigned = Term::AssignedTo(plane.clone(), namespace.into(), cluster.key.clone());
    // On a Shared cluster each ClusterRequest has a namespace of its own. If the AccessRequest has a `requestRef`,
    // accept only that ClusterRequest, or the token could be issued for the wrong namespace.
    let matches_request_ref = |key: &&Key| {
        cluster.spec.tenancy == Tenancy::Exclusive
            || request.spec.request_ref.as_ref().is_none_or(|named| *named == Ref::from(*key))
    };
    for key in view.keys(assigned).filter(matches_request_ref) {
        if let Some(holder) = view
            .get::<ClusterRequestSpec>(key)?
            .filter(|holder| !holder.meta.is_deleting() && cluster.binds(&holder.tenant()))
        {
            return Ok(Some(holder));
        }
    }
    Ok(None)
}
