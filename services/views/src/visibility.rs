//! What one user sees of the plane's objects, and in which shape. Pure.

use std::collections::BTreeMap;

use berth_kube::Resource;
use berth_model::{Kind, kinds::*, marks, seating};
use serde_json::{Value, json};

use crate::{call::Caller, wire};

/// The namespace whose Clusters keep their own names as views. The others are `<name>.<namespace>`.
const USUAL_NAMESPACE: &str = "clusters";

/// A resource that views serves.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sort {
    Spaces,
    Accounts,
    Clusters,
}

impl Sort {
    pub const ALL: [Self; 3] = [Self::Spaces, Self::Accounts, Self::Clusters];

    pub fn kind(self) -> &'static str {
        ["Space", "Account", "ClusterView"][self as usize]
    }

    pub fn plural(self) -> &'static str {
        ["spaces", "accounts", "clusterviews"][self as usize]
    }

    /// The kind that it is a view of.
    pub fn stored(self) -> Kind {
        [Kind::Namespace, Kind::Account, Kind::Cluster][self as usize]
    }

    pub fn resource(self) -> Resource {
        self.stored().into()
    }

    /// The columns of an object's row, each with its name.
    pub fn cells(self, object: &Value) -> Vec<(&'static str, Value)> {
        let (spec, status) = (&object["spec"], &object["status"]);
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let message = conditions.find(|condition| condition["type"] == "Ready").map(|ready| ready["message"].clone());
        let own = match self {
            Self::Spaces => vec![
                ("Owner", spec["account"].clone()),
                ("Cluster", spec["cluster"]["name"].clone()),
                ("State", status["state"].clone()),
            ],
            Self::Accounts => {
                let spaces = status["namespaces"].as_array().map_or(0, Vec::len);
                vec![
                    ("Spaces", json!(spaces)),
                    ("Limit", spec["space"]["limit"].clone()),
                    ("State", status["phase"].clone()),
                ]
            }
            Self::Clusters => {
                let accounts: Vec<&str> =
                    spec["accounts"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
                vec![
                    ("Accounts", accounts.join(",").into()),
                    ("Version", status["version"].clone()),
                    ("State", status["phase"].clone()),
                ]
            }
        };
        let last =
            [("Created At", object["metadata"]["creationTimestamp"].clone()), ("Message", message.unwrap_or_default())];
        [("Name", object["metadata"]["name"].clone())].into_iter().chain(own).chain(last).collect()
    }
}

/// One user's outlook.
pub(crate) struct Sight {
    pub caller: Caller,
    /// Whether RBAC lets the user list the stored objects themselves.
    pub sees_all: bool,
    /// Every Account, by name.
    pub accounts: BTreeMap<String, Account>,
}

impl Sight {
    pub fn is_member(&self, account: &Account) -> bool {
        account.spec.has_member(&self.caller.user, &self.caller.groups)
    }

    /// A stored object as the user sees it, if they do.
    pub fn show(&self, sort: Sort, stored: &Value) -> Option<Value> {
        match sort {
            Sort::Accounts => (self.sees_all || self.is_member(&Account::from_platform(stored).ok()?))
                .then(|| as_view(stored.clone())),
            Sort::Spaces => {
                let space = Space::from_platform(stored).ok().filter(Space::is_space)?;
                let account = self.accounts.get(space.account()).filter(|account| space.belongs_to(account));
                (self.sees_all || account.is_some_and(|account| self.is_member(account)))
                    .then(|| show_space(&space, stored))
            }
            Sort::Clusters => {
                let cluster = Cluster::from_platform(stored).ok()?;
                let own = self.accounts.values().filter(|account| self.sees_all || self.is_member(account));
                let users: Vec<&str> =
                    own.filter(|account| account.spec.may_use(&cluster)).map(|account| account.key.name()).collect();
                let is_seen = !users.is_empty() || self.sees_all && AccountSpec::default().may_use(&cluster);
                is_seen.then(|| show_cluster(&cluster, stored, &users))
            }
        }
    }
}

/// A stored Account under the views' group.
pub(crate) fn as_view(mut account: Value) -> Value {
    if account["kind"] == Kind::Account.name() {
        account["apiVersion"] = wire::api_version().into();
    }
    account
}

/// The metadata that says which object it is, and when.
fn identity(stored: &Value) -> Value {
    let fields = ["name", "uid", "resourceVersion", "creationTimestamp", "deletionTimestamp"];
    Value::Object(
        fields.iter().filter_map(|field| Some((field.to_string(), stored["metadata"].get(field)?.clone()))).collect(),
    )
}

pub(crate) fn show_space(space: &Space, stored: &Value) -> Value {
    let (mut shown, own) = (space.members_markings(), space.markings(None));
    shown.labels.extend(own.labels.into_iter().filter(|(key, _)| key != marks::ACCOUNT));
    shown.annotations.extend(own.annotations);
    shown
        .annotations
        .extend(space.meta.annotation(marks::QUOTA_WANTED).map(|asked| (marks::QUOTA_WANTED.into(), asked.into())));
    let mut metadata = identity(stored);
    (metadata["labels"], metadata["annotations"]) = (json!(shown.labels), json!(shown.annotations));
    let state = match &*space.status.phase {
        _ if space.meta.is_deleting() => space_phase::TERMINATING,
        "" => space_phase::OPENING,
        phase => phase,
    };
    json!({
        "apiVersion": wire::api_version(),
        "kind": Sort::Spaces.kind(),
        "metadata": metadata,
        "spec": {"account": space.account(), "cluster": space.cluster(), "finalizers": stored["spec"]["finalizers"]},
        "status": {"phase": stored["status"]["phase"], "state": state, "conditions": space.status.conditions},
    })
}

/// Nothing of the cluster's other tenants, nor of how it is run.
fn show_cluster(cluster: &Cluster, stored: &Value, accounts: &[&str]) -> Value {
    let (mut metadata, key) = (identity(stored), &cluster.key);
    if key.namespace() != USUAL_NAMESPACE {
        metadata["name"] = format!("{}.{}", key.name(), key.namespace()).into();
    }
    metadata["labels"] = json!(cluster.meta.labels);
    let obstacle = seating::obstacle(cluster);
    let notice = cluster.simulation_notice().map(|notice| format!(". It is {notice}")).unwrap_or_default();
    let ready = json!({
        "type": "Ready",
        "status": if obstacle.is_none() && cluster.is_ready() { "True" } else { "False" },
        "message": format!("it {}{notice}", obstacle.unwrap_or("takes new spaces")),
    });
    json!({
        "apiVersion": wire::api_version(),
        "kind": Sort::Clusters.kind(),
        "metadata": metadata,
        "spec": {"cluster": Ref::from(key), "accounts": accounts},
        "status": {
            "phase": cluster.status.phase,
            "version": cluster.meta.label(marks::RUNNING_VERSION),
            "apiServer": cluster.status.detail.api_server,
            "conditions": [ready],
        },
    })
}
