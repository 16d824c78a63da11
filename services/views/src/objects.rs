//! The objects that this API serves, each built from a stored one. Pure.

use berth_kube::{ObjectExt, ObjectMutExt};
use berth_model::{
    Kind,
    json::{Document, to_value},
    kinds::{views::*, *},
    placement, well_known,
};
use k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::kind::{ViewKind, api_version};

/// A ClusterView is cluster-scoped, so it is named `<name>.<namespace>` after its Cluster. For a Cluster in this
/// namespace, it is named just `<name>`.
const DEFAULT_CLUSTER_NAMESPACE: &str = "clusters";

fn view(kind: ViewKind, metadata: ObjectMeta, spec: impl Serialize, status: impl Serialize) -> Value {
    to_value(Document::new(api_version(), kind.name(), metadata, spec).with_status(status))
}

/// The part of a stored object's metadata that any viewer may see: which object it is, and when it was made.
fn public_metadata(stored: ObjectMeta) -> ObjectMeta {
    let ObjectMeta { name, uid, resource_version, creation_timestamp, deletion_timestamp, .. } = stored;
    ObjectMeta { name, uid, resource_version, creation_timestamp, deletion_timestamp, ..ObjectMeta::default() }
}

/// A stored Account, under this API's group.
pub(crate) fn account_view(mut account: Value) -> Value {
    if account.kind() == Kind::Account.name() {
        account.set_api_version(&api_version());
    }
    account
}

/// The Space for a namespace. It shows the labels and annotations of members and admins, and not Berth's own.
pub(crate) fn space_view(space: &Space, stored: &Value) -> Value {
    let namespace = Namespace::deserialize(stored).unwrap_or_default();
    let (MetadataTemplate { mut labels, mut annotations, .. }, admins) =
        (space.members_markings(), space.markings(None));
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
    let metadata =
        ObjectMeta { labels: Some(labels), annotations: Some(annotations), ..public_metadata(namespace.metadata) };
    let spec = SpaceViewSpec {
        account: space.account().into(),
        cluster: space.cluster(),
        finalizers: namespace.spec.and_then(|spec| spec.finalizers),
    };
    let status = SpaceViewStatus {
        phase: namespace.status.and_then(|status| status.phase),
        state: state.into(),
        conditions: space.status.conditions.clone(),
    };
    view(ViewKind::Spaces, metadata, spec, status)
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
    let ready = BriefCondition {
        r#type: "Ready".into(),
        status: if obstacle.is_none() && cluster.is_ready() { "True" } else { "False" }.into(),
        message: format!("it {}{notice}", obstacle.unwrap_or("takes new spaces")),
    };
    let spec = ClusterViewSpec { cluster: key.into(), accounts: accounts.iter().map(|&name| name.into()).collect() };
    let status = ClusterViewStatus {
        phase: cluster.status.phase.clone(),
        version: cluster.meta.label(well_known::RUNNING_VERSION).map(Into::into),
        api_server: cluster.status.detail.api_server.clone(),
        conditions: vec![ready],
    };
    view(ViewKind::Clusters, metadata, spec, status)
}

/// The QuotaView for an AccountQuota: its limits and their use, without the clusters and spaces that have shares.
pub(crate) fn quota_view(quota: &AccountQuota, stored: &Value) -> Value {
    let Usage { hard, used, .. } = quota.status.detail.total.clone();
    let spec = QuotaViewSpec { account: quota.spec.account.clone() };
    let status = QuotaViewStatus { hard, used, phase: quota.status.phase.clone() };
    view(ViewKind::Quotas, public_metadata(stored.object_meta()), spec, status)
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
        name: name.clone(),
        tenancy: purpose.template.spec.tenancy,
        max_ttl: purpose.max_ttl.clone(),
        require_account: purpose.require_account,
        namespaces: purpose.teams.iter().filter_map(|team| team.strip_prefix("platform/")).map(Into::into).collect(),
    });
    let spec = PurposeViewSpec { purposes: purposes.collect() };
    view(ViewKind::Purposes, public_metadata(stored.object_meta()), spec, Nothing {})
}
