//! The objects that this API serves, each built from a stored one. Pure.

use berth_kube::ObjectExt;
use berth_model::{Amounts, Condition, Kind, kinds::*, placement, well_known};
use k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::kind::{ViewKind, api_version};

/// A ClusterView is cluster-scoped, so it is named `<name>.<namespace>`. Clusters in this namespace keep their own
/// name.
const DEFAULT_CLUSTER_NAMESPACE: &str = "clusters";

pub(crate) fn to_json(object: impl Serialize) -> Value {
    serde_json::to_value(object).expect("an object's maps have strings as keys")
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct View<Spec, Status> {
    api_version: String,
    kind: &'static str,
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Serialize)]
struct SpaceViewSpec<'a> {
    account: &'a str,
    cluster: Option<Ref>,
    finalizers: Option<Vec<String>>,
}

#[derive(Serialize)]
struct SpaceViewStatus<'a> {
    /// The namespace's phase, as kiosk's clients expect it.
    phase: Option<String>,
    /// Berth's own phase.
    state: &'a str,
    conditions: &'a [Condition],
}

#[derive(Serialize)]
struct ClusterViewSpec<'a> {
    cluster: Ref,
    accounts: &'a [&'a str],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ClusterViewStatus<'a> {
    phase: &'a str,
    version: Option<&'a str>,
    api_server: Option<&'a str>,
    conditions: [ClusterViewCondition; 1],
}

#[derive(Serialize)]
struct ClusterViewCondition {
    r#type: &'static str,
    status: &'static str,
    message: String,
}

#[derive(Serialize)]
struct QuotaViewSpec<'a> {
    account: &'a str,
}

#[derive(Serialize)]
struct QuotaViewStatus<'a> {
    hard: &'a Amounts,
    used: &'a Amounts,
    phase: &'a str,
}

#[derive(Serialize)]
struct PurposeViewSpec<'a> {
    purposes: Vec<OpenPurpose<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct OpenPurpose<'a> {
    name: &'a str,
    tenancy: Tenancy,
    #[serde(rename = "maxTTL")]
    max_ttl: Option<&'a str>,
    require_account: bool,
    /// A purpose with nodes may be open to some namespaces only.
    namespaces: Vec<&'a str>,
}

/// The part of a stored object's metadata that any viewer may see: which object it is, and when it was made.
fn public_metadata(stored: ObjectMeta) -> ObjectMeta {
    let ObjectMeta { name, uid, resource_version, creation_timestamp, deletion_timestamp, .. } = stored;
    ObjectMeta { name, uid, resource_version, creation_timestamp, deletion_timestamp, ..ObjectMeta::default() }
}

/// A stored Account, under this API's group.
pub(crate) fn account_view(mut account: Value) -> Value {
    if account.kind() == Kind::Account.name() {
        account["apiVersion"] = api_version().into();
    }
    account
}

/// The Space for a namespace. It shows the labels and annotations of members and admins, and not Berth's own.
pub(crate) fn space_view(space: &Space, stored: &Value) -> Value {
    let namespace = Namespace::deserialize(stored).unwrap_or_default();
    let (Markings { mut labels, mut annotations, .. }, admins) = (space.members_markings(), space.markings(None));
    labels.extend(admins.labels.into_iter().filter(|(key, _)| key != well_known::ACCOUNT));
    annotations.extend(admins.annotations);
    annotations.extend(
        space.meta.annotation(well_known::QUOTA_WANTED).map(|asked| (well_known::QUOTA_WANTED.into(), asked.into())),
    );
    let state = match &*space.status.phase {
        _ if space.meta.is_deleting() => space_phase::TERMINATING,
        "" => space_phase::OPENING,
        phase => phase,
    };
    to_json(View {
        api_version: api_version(),
        kind: ViewKind::Spaces.name(),
        metadata: ObjectMeta {
            labels: Some(labels),
            annotations: Some(annotations),
            ..public_metadata(namespace.metadata)
        },
        spec: SpaceViewSpec {
            account: space.account(),
            cluster: space.cluster(),
            finalizers: namespace.spec.and_then(|spec| spec.finalizers),
        },
        status: SpaceViewStatus {
            phase: namespace.status.and_then(|status| status.phase),
            state,
            conditions: &space.status.conditions,
        },
    })
}

/// The ClusterView for a Cluster that these accounts may use. It leaves out the Cluster's finalizers, annotations and
/// status messages, which would reveal its other tenants and how it is run.
pub(crate) fn cluster_view(cluster: &Cluster, stored: &Value, accounts: &[&str]) -> Value {
    let (mut metadata, key) = (public_metadata(stored.object_meta()), &cluster.key);
    if key.namespace() != DEFAULT_CLUSTER_NAMESPACE {
        metadata.name = Some(format!("{}.{}", key.name(), key.namespace()));
    }
    metadata.labels = Some(cluster.meta.labels.clone());
    let obstacle = placement::obstacle(cluster);
    let notice = cluster.simulation_notice().map(|notice| format!(". It is {notice}")).unwrap_or_default();
    let ready = ClusterViewCondition {
        r#type: "Ready",
        status: if obstacle.is_none() && cluster.is_ready() { "True" } else { "False" },
        message: format!("it {}{notice}", obstacle.unwrap_or("takes new spaces")),
    };
    to_json(View {
        api_version: api_version(),
        kind: ViewKind::Clusters.name(),
        metadata,
        spec: ClusterViewSpec { cluster: key.into(), accounts },
        status: ClusterViewStatus {
            phase: &cluster.status.phase,
            version: cluster.meta.label(well_known::RUNNING_VERSION),
            api_server: cluster.status.detail.api_server.as_deref(),
            conditions: [ready],
        },
    })
}

/// The QuotaView for an AccountQuota: its limits and their use, without the clusters and spaces that have shares.
pub(crate) fn quota_view(quota: &AccountQuota, stored: &Value) -> Value {
    let total = &quota.status.detail.total;
    to_json(View {
        api_version: api_version(),
        kind: ViewKind::Quotas.name(),
        metadata: public_metadata(stored.object_meta()),
        spec: QuotaViewSpec { account: &quota.spec.account },
        status: QuotaViewStatus { hard: &total.hard, used: &total.used, phase: &quota.status.phase },
    })
}

/// The single PurposeView, which lists the purposes that the caller may request, each with the settings that a
/// requester needs to know.
pub(crate) fn purpose_view(
    config: &SchedulerConfig,
    stored: &Value,
    is_open: impl Fn(&str, &Purpose) -> bool,
) -> Value {
    let config = config.in_force();
    let open = config.purpose_mappings.iter().filter(|(name, purpose)| is_open(name, purpose));
    let purposes = open.map(|(name, purpose)| OpenPurpose {
        name,
        tenancy: purpose.template.spec.tenancy,
        max_ttl: purpose.max_ttl.as_deref(),
        require_account: purpose.require_account,
        namespaces: purpose.teams.iter().filter_map(|team| team.strip_prefix("platform/")).collect(),
    });
    to_json(View {
        api_version: api_version(),
        kind: ViewKind::Purposes.name(),
        metadata: public_metadata(stored.object_meta()),
        spec: PurposeViewSpec { purposes: purposes.collect() },
        status: Map::new(),
    })
}

/// An object's row in `kubectl get`, each cell with its column's name. As in a CRD's printer columns, a cell is a path
/// into the object, and is empty if that is absent, as it is in a bookmark.
pub(crate) fn cells(kind: ViewKind, object: &Value) -> Vec<(&'static str, Value)> {
    let at = |path| object.pointer(path).cloned().unwrap_or_default();
    let list = |path| object.pointer(path).and_then(Value::as_array).into_iter().flatten();
    let amounts = |path| {
        let all = object.pointer(path).and_then(Value::as_object).into_iter().flatten();
        Value::from(
            all.map(|(resource, amount)| format!("{resource}={}", amount.as_str().unwrap_or_default()))
                .collect::<Vec<_>>()
                .join(","),
        )
    };
    let own = match kind {
        ViewKind::Spaces => {
            vec![("Owner", at("/spec/account")), ("Cluster", at("/spec/cluster/name")), ("State", at("/status/state"))]
        }
        ViewKind::Accounts => vec![
            ("Spaces", list("/status/namespaces").count().into()),
            ("Limit", at("/spec/space/limit")),
            ("State", at("/status/phase")),
        ],
        ViewKind::Clusters => {
            let accounts: Vec<&str> = list("/spec/accounts").filter_map(Value::as_str).collect();
            vec![
                ("Accounts", accounts.join(",").into()),
                ("Version", at("/status/version")),
                ("State", at("/status/phase")),
            ]
        }
        ViewKind::Quotas => {
            vec![("Account", at("/spec/account")), ("Used", amounts("/status/used")), ("Hard", amounts("/status/hard"))]
        }
        ViewKind::Purposes => vec![(
            "Purposes",
            list("/spec/purposes").filter_map(|purpose| purpose["name"].as_str()).collect::<Vec<_>>().join(",").into(),
        )],
    };
    let ready = list("/status/conditions").find(|condition| condition["type"] == "Ready");
    let last = [
        ("Created At", at("/metadata/creationTimestamp")),
        ("Message", ready.map_or(Value::Null, |ready| ready["message"].clone())),
    ];
    [("Name", at("/metadata/name"))].into_iter().chain(own).chain(last).collect()
}
