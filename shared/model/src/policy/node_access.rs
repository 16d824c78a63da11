//! Decides who may be assigned an Exclusive cluster with nodes. That is restricted because the admin of such a cluster
//! can become root on the Docker host.
//!
//! The rule checks a request's namespace and not its author, because anyone with rights in that namespace can ask for
//! access to the cluster, or read the Secret that holds its kubeconfig. The platform plane's RoleBindings say who has
//! such rights. The scheduler applies the rule before it assigns a cluster. The access-granter keeps applying it for as
//! long as a grant lasts, because profiles, purposes and RoleBindings can all change after the assignment.

use std::{collections::BTreeSet, hash::Hash, sync::Arc};

use k8s_openapi::api::rbac::v1::Subject;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Any, Explanation, Key, Known, Reason, View, kinds::*, well_known};

/// An index key that the rule needs. A planner that applies the rule must add [`terms`] to its own index keys, and must
/// read ClusterProfiles, ProviderConfigs and RoleBindings.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Term {
    /// The RoleBindings in this namespace of the platform plane.
    RoleBindings(String),
    /// The ProviderConfigs that list a profile of this name with nodes.
    ProfileWithNodes(String),
}

/// The index entries of one object.
pub fn terms<T: From<Term>>(object: &Any) -> Vec<T> {
    match object {
        Any::RoleBinding(binding) => vec![Term::RoleBindings(binding.key.namespace().into()).into()],
        Any::ProviderConfig(config) if config.spec.docker.is_some() => {
            let with_nodes = config.spec.profiles.iter().filter(|profile| asks_for_nodes(&profile.parameters));
            with_nodes.map(|profile| Term::ProfileWithNodes(profile.name.clone()).into()).collect()
        }
        _ => vec![],
    }
}

/// Whether a profile's parameters ask for nodes. A malformed `nodes` value counts as yes, so that the check is safe
/// however the driver reads it.
pub fn asks_for_nodes(parameters: &Map<String, Value>) -> bool {
    parameters.get("nodes").is_some_and(|nodes| !nodes.is_null() && nodes.as_u64() != Some(0))
}

/// Whether a cluster made from this spec would be Exclusive and have nodes.
pub fn would_give_root<T: Clone + Eq + Hash + From<Term>>(view: &View<T>, spec: &ClusterSpec) -> Known<bool> {
    if spec.tenancy == Tenancy::Shared {
        return Ok(false);
    }
    // Read the ProviderConfig as well as the ClusterProfile. After an edit, the ClusterProfile is out of date until a
    // worker has rewritten it.
    let mut configs_with_nodes = view.keys(Term::ProfileWithNodes(spec.profile.clone()).into());
    let Some(profile) = view.follow::<ClusterProfileSpec>(spec.profile_key())? else {
        return Ok(configs_with_nodes.next().is_some());
    };
    let Some(config) = profile.config_key().filter(|_| profile.is_ours()) else { return Ok(false) };
    let parameters = serde_json::from_str(profile.meta.annotation(well_known::PARAMETERS).unwrap_or_default());
    Ok(configs_with_nodes.any(|key| *key == config)
        || parameters.is_ok_and(|parameters| asks_for_nodes(&parameters))
            && view.spec_of::<ProviderConfigSpec>(&config)?.is_none_or(|config| config.spec.docker.is_some()))
}

/// Whether a cluster is Exclusive, and has nodes or is about to get them.
pub fn gives_root<T: Clone + Eq + Hash + From<Term>>(view: &View<T>, cluster: &Cluster) -> Known<bool> {
    let has_nodes = cluster.nodes().is_some_and(|nodes| !nodes.simulated);
    // A cluster that has been ready once keeps the nodes that it was created with, whatever its profile says later.
    Ok(has_nodes && cluster.spec.tenancy == Tenancy::Exclusive
        || !cluster.has_been_ready() && would_give_root(view, &cluster.spec)?)
}

/// Why a request may not hold this cluster, and how to allow it; `None` if it may.
pub fn cluster_refusal<T: Clone + Eq + Hash + From<Term>>(
    view: &View<T>,
    request: &ClusterRequest,
    cluster: &Cluster,
) -> Known<Option<Explanation>> {
    if !gives_root(view, cluster)? {
        return Ok(None);
    }
    // Check the teams of the cluster's own purpose. Otherwise a team that is listed in one purpose could get the
    // clusters of another. An adopted cluster has no purposes, so the request's purpose is used for it.
    let (purposes, asked) = (&cluster.spec.purposes, &request.spec.purpose);
    let name = purposes.first().filter(|_| !purposes.contains(asked)).unwrap_or(asked);
    let settings = config_for(view, name)?.map(|config| config.in_force()).unwrap_or_default();
    refusal(view, request, name, settings.purpose_mappings.get(name).map_or(&[], |purpose| &purpose.teams))
}

/// Reads as much of the SchedulerConfig as one purpose depends on.
///
/// A purpose that is not in the spec may come from a ClusterPurpose, which is recorded in the status. Only then must a
/// change to the status cause a new plan: the status also changes whenever a cluster is reserved.
fn config_for<'a, T: Clone + Eq + Hash>(view: &View<'a, T>, purpose: &str) -> Known<Option<&'a Arc<SchedulerConfig>>> {
    match view.spec_of::<SchedulerConfigSpec>(&SchedulerConfigSpec::key())? {
        Some(config) if !config.spec.purpose_mappings.contains_key(purpose) => view.get(&config.key),
        config => Ok(config),
    }
}

/// Why a request may not have a cluster with nodes from a purpose that is open to `teams`; `None` if it may.
pub fn refusal<T: Clone + Eq + Hash + From<Term>>(
    view: &View<T>,
    request: &ClusterRequest,
    purpose: &str,
    teams: &[String],
) -> Known<Option<Explanation>> {
    let (plane, namespace) = (request.key.plane(), request.key.namespace());
    let whole_namespace = format!("{plane}/{namespace}");
    if teams.contains(&whole_namespace) {
        return Ok(None);
    }
    let refuse = |whom: String, entry: &str, or_else: &str| {
        let (object, field) =
            match config_for(view, purpose)?.is_some_and(|config| config.is_from_cluster_purpose(purpose)) {
                true => (format!("clusterpurpose {purpose}"), "spec.teams".into()),
                false => ("schedulerconfig default".to_owned(), format!("spec.purposeMappings.{purpose}.teams")),
            };
        let cause = format!(
            "the purpose {purpose:?} gives admin on a cluster with nodes, and so root on its Docker host. It is not open \
             to {whom}"
        );
        let remedy = format!(
            "Ask for a Shared purpose, or for one without nodes. Or an admin can open this one, with \
             `kubectl edit {object}` in the platform plane, by adding {entry} to {field}. The admin can also {or_else}"
        );
        Ok(Some(Explanation::new(cause, remedy)))
    };
    if !plane.is_platform() {
        // A tenant plane's own admin can act as anyone there, so neither its RBAC nor its user names prove anything.
        let whom = format!("the namespace {namespace} of plane {plane}");
        return refuse(whom, &whole_namespace, "ask in the platform plane");
    }
    let (users, elsewhere) = (users_of(view, &request.key)?, "ask in a namespace where nobody else has rights");
    let is_listed = |user: &&Principal| matches!(user, Principal::Team(team) if teams.contains(team));
    match users.iter().find(|user| !is_listed(user)) {
        Some(Principal::Team(team)) => {
            refuse(format!("the team {team}, which has rights in the namespace {namespace}"), team, elsewhere)
        }
        Some(Principal::Other(other)) => refuse(
            format!("the {other}, which has a RoleBinding in the namespace {namespace}"),
            &whole_namespace,
            elsewhere,
        ),
        // Keep refusing a request whose namespace no longer has any users. Otherwise removing a team would grant the
        // very request that the team had been refused.
        None if users.is_empty() && request.status.reason() == Reason::TeamNotAllowed => {
            let whom = format!("those who had rights in the namespace {namespace} when the request was first refused");
            refuse(whom, &whole_namespace, "delete the request and make a new one")
        }
        None => Ok(None),
    }
}

/// Whether this team is the only subject with a RoleBinding in a request's namespace, apart from the admin. If so, a
/// Secret that is stored there is not exposed to another team.
pub fn is_sole_team<T: Clone + Eq + Hash + From<Term>>(view: &View<T>, request: &Key, team: &str) -> Known<bool> {
    Ok(request.plane().is_platform() && users_of(view, request)?.into_iter().eq([Principal::Team(team.into())]))
}

/// A subject of a RoleBinding, other than the platform's admin.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Principal {
    /// A team from `berth user add`.
    Team(String),
    /// Any other subject, as its kind and name.
    Other(String),
}

/// Everyone but the admin whom a RoleBinding gives any role in a request's namespace.
fn users_of<T: Clone + Eq + Hash + From<Term>>(view: &View<T>, request: &Key) -> Known<BTreeSet<Principal>> {
    let mut users = BTreeSet::new();
    for key in view.keys(Term::RoleBindings(request.namespace().into()).into()) {
        for subject in view.get::<MemberBindingSpec>(key)?.iter().flat_map(|binding| &binding.spec.subjects) {
            let Subject { kind, name, namespace, .. } = Subject::deserialize(subject).unwrap_or_default();
            let user_name = match &*kind {
                "User" => name.clone(),
                "ServiceAccount" => {
                    format!("system:serviceaccount:{}:{name}", namespace.as_deref().unwrap_or(key.namespace()))
                }
                _ => String::new(),
            };
            users.extend(match well_known::bus_user(&user_name) {
                Some("admin") => None,
                Some(team) => Some(Principal::Team(team.into())),
                None => Some(Principal::Other(format!("{kind} {name:?}"))),
            });
        }
    }
    Ok(users)
}
