//! What each service may ask a watcher to do. Anything that is not listed here is refused.

use berth_bus::Role;
use berth_kube::ObjectExt;
use berth_model::{Key, Kind, Op, well_known};
use serde_json::Value;

use crate::groups::{self, ProviderGroups};

const FINALIZERS: &[&str] = &["metadata.finalizers"];
const FINALIZERS_AND_ANNOTATIONS: &[&str] = &["metadata.finalizers", "metadata.annotations"];
const METADATA: &[&str] = &["metadata.finalizers", "metadata.annotations", "metadata.labels"];
/// The fields that the access-granter may patch in an AccessRequest, as it does to pass one to a third-party provider.
const HAND_OVER: &[&str] = &["metadata.finalizers", "metadata.annotations", "metadata.labels", "spec.clusterRef"];

/// Whether a service with this role may perform `op` on the object `key`.
pub(crate) fn permits(role: &Role, key: &Key, op: &Op, groups: &ProviderGroups) -> bool {
    use Kind::*;
    if !Kind::stored_in(key.plane()).contains(&key.kind()) {
        return false;
    }
    // These write nothing, and reveal only whether an object has changed.
    if let Op::Confirm(_) | Op::ConfirmGone(_) = op {
        return true;
    }
    match role {
        Role::Watcher(_) => false,
        Role::Scheduler => match (key.kind(), op) {
            (ClusterRequest, Op::Patch(_, patch)) => patches_only(patch, FINALIZERS_AND_ANNOTATIONS),
            (Cluster, Op::Patch(_, patch)) => patches_only(patch, METADATA),
            (ClusterRequest | ClusterSnapshot, Op::Status(..) | Op::Delete(_))
            | (Cluster, Op::Create(_) | Op::Status(..) | Op::Delete(_))
            | (SchedulerConfig | ClusterPurpose | Account, Op::Status(..)) => true,
            _ => false,
        },
        Role::Granter => match (key.kind(), op) {
            (AccessRequest, Op::Patch(_, patch)) => patches_only(patch, HAND_OVER),
            (ClusterRequest, Op::Patch(_, patch)) => patches_only(patch, FINALIZERS),
            // The access-granter may write only the conditions. With `status.cluster` it could choose which cluster a
            // request gets access to.
            (ClusterRequest, Op::Status(_, status)) => {
                status.as_object().is_some_and(|status| status.keys().all(|field| field == "conditions"))
            }
            (Namespace, Op::Create(space)) => space.annotation(well_known::FOR_REQUEST).is_some(),
            (Namespace, Op::Delete(_)) => groups.is_request_space(key),
            (AccessRequest, Op::Status(..) | Op::Delete(_) | Op::Withdraw(_))
            | (Access, Op::Create(_) | Op::Patch(..) | Op::Delete(_))
            | (AccessPolicy | AccessApproval, Op::Status(..))
            | (AccessApproval, Op::Delete(_)) => true,
            _ => false,
        },
        Role::Tenancy => match (key.kind(), op) {
            (Cluster | Bundle, Op::Patch(_, patch)) => patches_only(patch, FINALIZERS),
            (AccountQuota, Op::Patch(_, patch)) => patches_only(patch, FINALIZERS_AND_ANNOTATIONS),
            (Namespace, Op::Patch(_, patch)) => groups.is_space(key.name()) && patches_only(patch, METADATA),
            (Namespace, Op::Delete(_)) => groups.is_space(key.name()),
            (RoleBinding | TemplateInstance, Op::Create(_)) => groups.is_space(key.namespace()),
            (RoleBinding, Op::Patch(..) | Op::Delete(_)) => groups.is_space(key.namespace()),
            (Account | AccountQuota | TemplateInstance | Bundle, Op::Status(..))
            | (TemplateInstance, Op::Patch(..) | Op::Delete(_))
            | (Delivery, Op::Create(_) | Op::Patch(..) | Op::Delete(_)) => true,
            _ => false,
        },
        Role::Provider(group) => {
            if let (ClusterProfile, Op::Create(profile)) = (key.kind(), op) {
                return groups::of_profile(profile).as_deref() == Some(group);
            }
            groups.of(key) == Some(group)
                && match (key.kind(), op) {
                    (Cluster, Op::Patch(_, patch)) => patches_only(patch, METADATA),
                    (ClusterSnapshot, Op::Patch(_, patch)) => patches_only(patch, FINALIZERS_AND_ANNOTATIONS),
                    (Access | Delivery | ProviderConfig, Op::Patch(_, patch)) => patches_only(patch, FINALIZERS),
                    (ClusterProfile, Op::Patch(_, patch)) => {
                        patches_only(patch, &["metadata.annotations", "spec.supportedVersions"])
                    }
                    (Cluster, Op::ReadCredential(_) | Op::StoreCredential(..) | Op::DropCredential(_))
                    | (Cluster | ProviderConfig | Delivery, Op::ReadSource)
                    | (Delivery, Op::ReadContent(_))
                    | (Cluster | Access | Delivery | ProviderConfig | ClusterSnapshot, Op::Status(..))
                    | (ClusterProfile, Op::Delete(_))
                    | (AccessRequest, Op::Deliver(..) | Op::DeliverPrivately(..) | Op::FindDelivered(_)) => true,
                    _ => false,
                }
        }
    }
}

/// The RBAC verbs that the watcher needs on a kind's objects for the writes that [`permits`] allows. It can always read
/// them, and write their status.
pub(crate) fn verbs(kind: Kind) -> &'static [&'static str] {
    use Kind::*;
    match kind {
        Cluster | ClusterProfile | Access | Delivery | TemplateInstance | Namespace | RoleBinding => {
            &["create", "patch", "delete"]
        }
        ClusterRequest | AccessRequest | ClusterSnapshot => &["patch", "delete"],
        ProviderConfig | AccountQuota | Bundle => &["patch"],
        AccessApproval => &["delete"],
        SchedulerConfig | ClusterPurpose | AccessPolicy | Account | Template | Plane | Worker | WorkerLoad => &[],
    }
}

/// Whether a merge patch sets only these fields, each given as `<top-level field>.<field>`.
fn patches_only(patch: &Value, allowed: &[&str]) -> bool {
    let is_allowed = |(part, fields): (&String, &Value)| {
        fields
            .as_object()
            .is_some_and(|fields| fields.keys().all(|field| allowed.contains(&&*format!("{part}.{field}"))))
    };
    patch.as_object().is_some_and(|parts| parts.iter().all(is_allowed))
}

#[cfg(test)]
mod tests {
    use berth_model::{DnsLabel, Meta};
    use serde_json::json;

    use super::*;

    #[test]
    fn each_role_gets_its_own_kinds_fields_and_group() {
        let key = |kind, name| Key::platform(kind, "ns", name).unwrap();
        let patch = |patch| Op::Patch(Meta::default().version(), patch);
        let mut groups = ProviderGroups::default();
        groups.observe(&key(Kind::ClusterProfile, "p"), Some(&json!({"spec": {"providerRef": {"name": "own"}}})));
        groups.observe(&key(Kind::Cluster, "c"), Some(&json!({"spec": {"profile": "p"}})));
        let (own, other) = (Role::Provider(DnsLabel::fixed("own")), Role::Provider(DnsLabel::fixed("other")));
        let cluster = key(Kind::Cluster, "c");
        for (role, key, op, permitted) in [
            (&own, &cluster, Op::ReadCredential("u".into()), true),
            (&other, &cluster, Op::ReadCredential("u".into()), false),
            (&Role::Scheduler, &cluster, Op::ReadCredential("u".into()), false),
            (&Role::Granter, &cluster, Op::ReadSource, false),
            (&own, &cluster, patch(json!({"metadata": {"labels": {}}})), true),
            (&own, &cluster, patch(json!({"spec": {"clusterConfigs": []}})), false),
            (&own, &cluster, patch(json!({"spec": null})), false),
            (&own, &key(Kind::ClusterProfile, "p"), patch(json!({"spec": {"providerConfigRef": {}}})), false),
            (
                &other,
                &key(Kind::ClusterProfile, "q"),
                Op::Create(json!({"spec": {"providerRef": {"name": "own"}}})),
                false,
            ),
            (&Role::Scheduler, &key(Kind::Access, "a"), Op::Create(json!({})), false),
            (&Role::Granter, &key(Kind::AccessRequest, "a"), patch(json!({"spec": {"token": {}}})), false),
        ] {
            assert_eq!(permits(role, key, &op, &groups), permitted, "{role} {key} {op:?}");
        }
    }
}
