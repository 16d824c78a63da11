//! AccessPolicies: whether one of them allows a request.

use berth_model::{Explanation, Key, Known, Plan, Readiness, Reason, Time, coverage, duration, kinds::*, well_known};
use serde::Serialize;

use crate::{
    approval,
    index::{Term, View},
};

/// The policy that allows a request, with the expiry and the approvals that come with that policy.
pub(crate) struct Allowed {
    pub policy: String,
    /// When the request expires because of the policy's `maxTTL`.
    pub expires_at: Option<Time>,
    pub approved: approval::Approved,
}

fn non_empty(namespace: &Option<String>) -> Option<&str> {
    namespace.as_deref().filter(|namespace| !namespace.is_empty())
}

/// Whether a policy selects this request's plane and namespace, and this cluster.
fn applies(policy: &AccessPolicySpec, request: &Key, cluster: &Cluster) -> bool {
    let lists = |list: &Vec<String>, name: &str| list.iter().any(|listed| listed == name || listed == "*");
    policy.planes.as_ref().map_or(request.plane().is_platform(), |planes| lists(planes, request.plane()))
        && policy.namespaces.as_ref().is_none_or(|namespaces| lists(namespaces, request.namespace()))
        && policy.clusters.matches(&cluster.meta.labels)
}

pub(crate) fn applicable<'a>(
    view: &View<'a>,
    request: &Key,
    cluster: &Cluster,
) -> impl Iterator<Item = &'a AccessPolicy> {
    // If a policy no longer parses, its last good copy still counts. It may replace the default policy, and ignoring it
    // would give rights back.
    view.keys(Term::Policies)
        .filter_map(|key| view.last_seen::<AccessPolicySpec>(key))
        .map(|policy| &**policy)
        .filter(move |policy| !policy.meta.is_deleting() && applies(&policy.spec, request, cluster))
}

/// An AccessPolicy with `replacesDefault` that applies to the request, if there is one. Such a policy disables the
/// default policy for the request.
pub(crate) fn replacement<'a>(view: &View<'a>, request: &AccessRequest, cluster: &Cluster) -> Option<&'a Key> {
    applicable(view, &request.key, cluster).find(|policy| policy.spec.replaces_default).map(|policy| &policy.key)
}

/// Whether the bindings could match users or groups that do not come from this issuer, such as `system:authenticated`.
fn reaches_beyond_its_issuer(oidc: &Oidc) -> bool {
    let mut subjects = oidc.role_bindings.iter().flat_map(|binding| &binding.subjects);
    [&oidc.username_prefix, &oidc.groups_prefix].into_iter().any(|prefix| oidc.prefix(prefix).is_empty())
        || subjects.any(|subject| {
            oidc.bound_name(subject).starts_with("system:")
                || subject.name.starts_with("::")
                || !["User", "Group"].contains(&&*subject.kind)
        })
}

/// The first thing that a request asks for and a policy does not allow, worded to follow "does not allow"; `None` if
/// the policy allows everything.
pub(crate) fn violation(policy: &AccessPolicySpec, request: &AccessRequest) -> Option<String> {
    if let Err(error) = policy.check() {
        return Some(format!("anything, since it is invalid ({error})"));
    }
    match request.user() {
        None if policy.users.is_some() || policy.groups.is_some() || policy.approvals > 0 => {
            return Some(format!("a request without the annotation {}, set to your user name", well_known::REQUESTER));
        }
        Some(user) if !approval::is_listed(user, &request.meta.groups(), &policy.users, &policy.groups) => {
            return Some(format!("the user {user}"));
        }
        _ => {}
    }
    if let Some(oidc) = request.spec.oidc.as_ref().filter(|oidc| !policy.issuers.contains(&oidc.issuer)) {
        return Some(format!("the issuer {}", oidc.issuer));
    }
    if request.spec.oidc.as_ref().is_some_and(reaches_beyond_its_issuer) {
        return Some("an empty prefix, or a subject that is not one of the issuer's own users or groups".into());
    }
    let covers = |allowed: &Option<String>, asked: &Option<String>| {
        non_empty(allowed).is_none_or(|allowed| Some(allowed) == non_empty(asked))
    };
    let scope = |namespace: &Option<String>| {
        non_empty(namespace).map_or("in the whole cluster".into(), |namespace| format!("in the namespace {namespace}"))
    };
    let rights = request.spec.rights();
    let role = rights.role_refs.iter().find(|asked| {
        !policy.role_refs.iter().any(|allowed| {
            allowed.kind == asked.kind
                && ["*", &asked.name].contains(&&*allowed.name)
                && covers(&allowed.namespace, &asked.namespace)
        })
    });
    role.map(|role| format!("the {:?} {} {}", role.kind, role.name, scope(&role.namespace))).or_else(|| {
        let namespaces: std::collections::BTreeSet<&Option<String>> =
            rights.permissions.iter().map(|permission| &permission.namespace).collect();
        namespaces.into_iter().find_map(|namespace| {
            let asked = rights
                .permissions
                .iter()
                .filter(|permission| permission.namespace == *namespace)
                .flat_map(|permission| &permission.rules);
            let allowed: Vec<&Rule> = policy
                .permissions
                .iter()
                .filter(|allowed| covers(&allowed.namespace, namespace))
                .flat_map(|allowed| &allowed.rules)
                .collect();
            coverage::uncovered(asked, &allowed).map(|what| format!("{what} {}", scope(namespace)))
        })
    })
}

/// Finds the AccessPolicy that allows a request for the longest time, or returns the status to report. `refusal` says
/// why the default policy does not allow it, and starts that status' message.
pub(crate) fn evaluate(
    view: &View,
    request: &AccessRequest,
    cluster: &Cluster,
    refusal: Explanation,
) -> Result<Allowed, Readiness> {
    let (mut allowing, mut pending, mut violations) = (Vec::new(), None, Vec::new());
    for policy in applicable(view, &request.key, cluster) {
        if let Some(violation) = violation(&policy.spec, request) {
            violations.push(format!("{} does not allow {violation}", policy.key));
            continue;
        }
        let limit = policy.spec.max_ttl.as_deref().and_then(|limit| duration::parse(limit).ok());
        match approval::count_approvals(view, request, cluster, policy) {
            Ok(approved) => {
                let start = approved.at.unwrap_or(request.meta.creation_timestamp);
                let expires_at = limit.and_then(|limit| start.checked_add_signed(limit));
                allowing.push(Allowed { policy: policy.key.name().into(), expires_at, approved });
            }
            Err(status) if status.phase() == phase::DENIED => return Err(status),
            Err(status) => pending = pending.or(Some(status)),
        }
    }
    allowing.into_iter().max_by_key(|allowed| (allowed.expires_at.is_none(), allowed.expires_at)).ok_or_else(|| {
        pending.unwrap_or_else(|| {
            let message = violations.iter().take(3).fold(refusal, Explanation::and).with_remedy(format!(
                "An AccessPolicy with this spec would allow it, given a selector in clusters: {}",
                minimal_policy(request)
            ));
            Readiness::stalled(phase::DENIED, Reason::NotAllowed, message)
        })
    })
}

/// The spec, as JSON, of the smallest AccessPolicy that would allow a request. A denial offers it as the remedy.
fn minimal_policy(request: &AccessRequest) -> serde_json::Value {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct MinimalPolicy<'a> {
        planes: [&'a str; 1],
        namespaces: [&'a str; 1],
        #[serde(skip_serializing_if = "Vec::is_empty")]
        role_refs: Vec<RoleRef>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        permissions: Vec<Allowance>,
        #[serde(skip_serializing_if = "Option::is_none")]
        issuers: Option<[&'a str; 1]>,
    }
    let Rights { permissions, role_refs } = request.spec.rights();
    let policy = MinimalPolicy {
        planes: [request.key.plane()],
        namespaces: [request.key.namespace()],
        role_refs,
        permissions: permissions
            .into_iter()
            .map(|Permission { rules, namespace, .. }| Allowance { rules, namespace })
            .collect(),
        issuers: request.spec.oidc.as_ref().map(|oidc| [&*oidc.issuer]),
    };
    serde_json::to_value(policy).expect("it holds no map")
}

/// Reports whether an AccessPolicy is valid, and records each of its generations in the audit log.
pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    Ok(Plan::of(view.get::<AccessPolicySpec>(key)?.and_then(|policy| {
        let (status, cause) = match policy.spec.check() {
            Ok(()) => (Readiness::ready("Active", Reason::InForce, "this policy is in force"), "is in force"),
            Err(error) => (
                Readiness::stalled("Invalid", Reason::InvalidPolicy, format!("{error}. It allows nothing")),
                "is invalid",
            ),
        };
        Some(
            policy
                .set_conditions(&status, view.now)?
                .audited("configured", format!("generation {} {cause}", policy.meta.generation)),
        )
    })))
}
