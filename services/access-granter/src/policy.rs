//! AccessPolicies: whether one of them allows a request.

use berth_model::{Key, Known, Plan, Time, Verdict, coverage, duration, kinds::*, marks};
use serde_json::json;

use crate::{Term, View, approval};

/// A policy's permission.
pub(crate) struct Allowed {
    pub policy: String,
    /// When its `maxTTL` ends the request.
    pub ends: Option<Time>,
    pub approvers: Vec<String>,
}

fn is_set(namespace: &Option<String>) -> Option<&str> {
    namespace.as_deref().filter(|namespace| !namespace.is_empty())
}

/// Whether a policy is about this request's plane and namespace, and this cluster.
fn applies(policy: &AccessPolicySpec, request: &Key, cluster: &Cluster) -> bool {
    let lists = |list: &Vec<String>, name: &str| list.iter().any(|listed| listed == name || listed == "*");
    policy.planes.as_ref().map_or(request.plane().is_platform(), |planes| lists(planes, request.plane()))
        && policy.namespaces.as_ref().is_none_or(|namespaces| lists(namespaces, request.namespace()))
        && policy.clusters.matches(&cluster.meta.labels)
}

fn applicable<'a>(view: &View<'a>, request: &Key, cluster: &Cluster) -> impl Iterator<Item = &'a AccessPolicy> {
    // The last good copy of one that does not parse still counts, since a policy can take rights away.
    view.keys(Term::Policies)
        .filter_map(|key| view.last_seen::<AccessPolicySpec>(key))
        .map(|policy| &**policy)
        .filter(move |policy| !policy.meta.is_deleting() && applies(&policy.spec, request, cluster))
}

/// The policy that takes the default policy away from a request, if one does.
pub(crate) fn replacement<'a>(view: &View<'a>, request: &AccessRequest, cluster: &Cluster) -> Option<&'a Key> {
    applicable(view, &request.key, cluster).find(|policy| policy.spec.replaces_default).map(|policy| &policy.key)
}

fn reaches_beyond_its_issuer(oidc: &Oidc) -> bool {
    let mut subjects = oidc.role_bindings.iter().flat_map(|binding| &binding.subjects);
    [&oidc.username_prefix, &oidc.groups_prefix].into_iter().any(|prefix| oidc.prefix(prefix).is_empty())
        || subjects.any(|subject| {
            oidc.bound_name(subject).starts_with("system:")
                || subject.name.starts_with("::")
                || !["User", "Group"].contains(&&*subject.kind)
        })
}

/// The first thing that a request asks for and a policy does not allow.
fn lack(policy: &AccessPolicySpec, request: &AccessRequest) -> Option<String> {
    if let Err(fault) = policy.check() {
        return Some(format!("anything, since it is invalid ({fault})"));
    }
    match (request.user(), &policy.users) {
        (None, users) if users.is_some() || policy.approvals > 0 => {
            return Some(format!("a request without the annotation {}, set to your user name", marks::REQUESTER));
        }
        (Some(user), Some(users)) if !users.iter().any(|listed| marks::is_same_user(listed, user)) => {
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
    let reaches = |allowed: &Option<String>, asked: &Option<String>| {
        is_set(allowed).is_none_or(|allowed| Some(allowed) == is_set(asked))
    };
    let place = |namespace: &Option<String>| {
        is_set(namespace).map_or("in the whole cluster".into(), |namespace| format!("in the namespace {namespace}"))
    };
    let rights = request.spec.rights();
    let role = rights.role_refs.iter().find(|asked| {
        !policy.role_refs.iter().any(|allowed| {
            allowed.kind == asked.kind
                && ["*", &asked.name].contains(&&*allowed.name)
                && reaches(&allowed.namespace, &asked.namespace)
        })
    });
    role.map(|role| format!("the {:?} {} {}", role.kind, role.name, place(&role.namespace))).or_else(|| {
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
                .filter(|allowed| reaches(&allowed.namespace, namespace))
                .flat_map(|allowed| &allowed.rules)
                .collect();
            coverage::uncovered(asked, &allowed).map(|what| format!("{what} {}", place(namespace)))
        })
    })
}

/// The policy that allows a request for longest. `refusal` is why the default policy does not.
pub(crate) fn judge(
    view: &View,
    request: &AccessRequest,
    cluster: &Cluster,
    refusal: &str,
) -> Result<Allowed, Verdict> {
    let (mut allowing, mut held, mut lacks) = (Vec::new(), None, Vec::new());
    for policy in applicable(view, &request.key, cluster) {
        if let Some(lack) = lack(&policy.spec, request) {
            lacks.push(format!("{} does not allow {lack}", policy.key));
            continue;
        }
        let limit = policy.spec.max_ttl.as_deref().and_then(|limit| duration::parse(limit).ok());
        let ends = limit.and_then(|limit| request.meta.creation_timestamp.checked_add_signed(limit));
        match approval::tally(view, request, cluster, policy) {
            Ok(approvers) => allowing.push(Allowed { policy: policy.key.name().into(), ends, approvers }),
            Err(verdict) if verdict.phase() == phase::DENIED => return Err(verdict),
            Err(verdict) => held = held.or(Some(verdict)),
        }
    }
    allowing.into_iter().max_by_key(|allowed| (allowed.ends.is_none(), allowed.ends)).ok_or_else(|| {
        held.unwrap_or_else(|| {
            let lacks: String = lacks.iter().take(3).map(|lack| format!(" {lack}.")).collect();
            let message = format!(
                "{refusal}.{lacks} An AccessPolicy with this spec would allow it, given a selector in clusters: {}",
                sufficient(request)
            );
            Verdict::stalled(phase::DENIED, "NotAllowed", message)
        })
    })
}

fn sufficient(request: &AccessRequest) -> serde_json::Value {
    let rights = request.spec.rights();
    let permissions: Vec<Allowance> = rights
        .permissions
        .into_iter()
        .map(|Permission { rules, namespace, .. }| Allowance { rules, namespace })
        .collect();
    let issuers: Vec<&String> = request.spec.oidc.iter().map(|oidc| &oidc.issuer).collect();
    let mut spec = json!({"planes": [request.key.plane()], "namespaces": [request.key.namespace()], "roleRefs": rights.role_refs, "permissions": permissions, "issuers": issuers});
    spec.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, list| *list != json!([])));
    spec
}

pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    Ok(Plan::of(view.get::<AccessPolicySpec>(key)?.and_then(|policy| {
        let (verdict, cause) = match policy.spec.check() {
            Ok(()) => (Verdict::ready("Active", "InForce", "this policy is in force"), "is in force"),
            Err(fault) => {
                (Verdict::stalled("Invalid", "InvalidPolicy", format!("{fault}. It allows nothing")), "is invalid")
            }
        };
        Some(
            policy
                .say(&verdict, view.now)?
                .audited("configured", format!("generation {} {cause}", policy.meta.generation)),
        )
    })))
}
