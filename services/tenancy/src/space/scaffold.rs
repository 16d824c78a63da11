//! The objects that Berth itself gives a space: its namespace and RoleBindings in its cluster, and its members'
//! RoleBinding in the platform plane.

use std::collections::BTreeMap;

use berth_model::{
    Key, Kind, Known, Write,
    json::{ObjectExt, to_text, to_value},
    kinds::*,
    well_known,
};
use k8s_openapi::{
    api::{core::v1::Namespace, rbac::v1 as rbac},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    delivery,
    index::{Term, View},
};

const MEMBERS_BINDING: &str = "berth-members";
/// Gives the members' role to the user that the worker impersonates when it applies their templates, so that a template
/// can do no more than a member could.
const TEMPLATES_BINDING: &str = "berth-templates";

pub(super) fn delivery_key(space: &Space, cluster: &Key) -> Option<Key> {
    DeliverySpec::key(cluster, "space", &[&space.reference().id])
}

fn binding(name: &str, space: &Space, role: &str, subjects: Vec<rbac::Subject>) -> rbac::RoleBinding {
    rbac::RoleBinding {
        metadata: ObjectMeta {
            name: Some(name.into()),
            namespace: Some(space.key.name().into()),
            ..ObjectMeta::default()
        },
        role_ref: rbac::RoleRef { api_group: RBAC.into(), kind: "ClusterRole".into(), name: role.into() },
        subjects: Some(subjects),
    }
}

fn subjects(account: &Account) -> Vec<rbac::Subject> {
    account.spec.subjects.iter().map(Into::into).collect()
}

/// The subjects of the members' RoleBinding in the platform plane. A team from `berth user add` can authenticate under
/// several user names, so all of those names are bound if the Account lists any of them.
fn plane_subjects(view: &View, account: &Account) -> Vec<rbac::Subject> {
    let mut all = subjects(account);
    let members: Vec<String> =
        account.spec.subjects.iter().filter(|member| !member.is_group()).map(Member::principal).collect();
    let teams = members.iter().filter(|member| view.count(Term::Team(well_known::person(member).into())) > 0);
    for name in teams.flat_map(|team| well_known::user_names(team)).filter(|name| !members.contains(name)) {
        all.push(rbac::Subject { api_group: Some(RBAC.into()), kind: "User".into(), name, namespace: None });
    }
    all
}

/// The ClusterRole `kiosk-space-admin`, created only if the cluster lacks it. Unlike kiosk's, it cannot delete the
/// namespace, because a space is deleted in the platform plane.
fn space_admin_role() -> Value {
    let mut role = rbac::ClusterRole::deserialize(SpaceSpec::admin_role()).expect("it is a ClusterRole");
    role.metadata.annotations = Some([(well_known::IF_MISSING.into(), "true".into())].into());
    to_value(role)
}

fn delivery_spec(space: &Space, cluster: &Cluster, objects: Vec<Value>) -> DeliverySpec {
    let reference = space.reference();
    let base = delivery::new_spec(cluster, &space.key, objects);
    DeliverySpec { owner: reference.owner(), space: Some(reference), reach: Reach::Frame, ..base }
}

/// The Delivery of a space's namespace and, once the space is open, its RoleBindings.
pub(super) fn desired(space: &Space, account: Option<&Account>, cluster: &Cluster) -> DeliverySpec {
    let MetadataTemplate { mut labels, annotations, .. } = space.markings(account);
    // Other tenants' pods run on the same nodes, so privileged pods are refused unless an admin has chosen a level.
    labels.entry("pod-security.kubernetes.io/enforce".into()).or_insert("baseline".into());
    let metadata = ObjectMeta {
        name: Some(space.key.name().into()),
        labels: Some(labels),
        annotations: Some(annotations),
        ..ObjectMeta::default()
    };
    let mut objects = vec![to_value(Namespace { metadata, ..Namespace::default() })];
    let role = account.and_then(|account| account.spec.role());
    objects.extend((role == Some(SPACE_ADMIN)).then(space_admin_role));
    if space.status.detail.is_open {
        let templates_user = rbac::Subject {
            api_group: Some(RBAC.into()),
            kind: "User".into(),
            name: space.reference().impersonated_user(),
            namespace: None,
        };
        objects.push(to_value(binding(TEMPLATES_BINDING, space, role.unwrap_or("admin"), vec![templates_user])));
        let members =
            role.zip(account.map(subjects)).filter(|(_, subjects)| !subjects.is_empty() && space.request().is_none());
        objects.extend(members.map(|(role, subjects)| to_value(binding(MEMBERS_BINDING, space, role, subjects))));
    }
    delivery_spec(space, cluster, objects)
}

/// The existing Delivery's spec, without its RoleBindings. The namespace and its data stay, and nobody has access.
pub(super) fn without_bindings(space: &Space, cluster: &Cluster, delivered: &Delivery) -> DeliverySpec {
    let objects = delivered.spec.objects.iter().map(to_value);
    delivery_spec(space, cluster, objects.filter(|object| object.kind() != Kind::RoleBinding.name()).collect())
}

/// The write that brings the members' RoleBinding in the platform plane up to date; `None` if it is up to date. That
/// binding lets them request access and, if their role allows it, create TemplateInstances and delete the space. It
/// does not let them run anything in the plane.
pub(crate) fn reconcile_member_binding(view: &View, space: &Space, account: Option<&Account>) -> Known<Option<Write>> {
    let Ok(key) = Key::platform(Kind::RoleBinding, space.key.name(), MemberBindingSpec::NAME) else { return Ok(None) };
    let desired = account.filter(|account| {
        space.status.detail.is_open && !account.spec.subjects.is_empty() && space.request().is_none()
    });
    let desired = desired.and_then(|account| {
        let may_delete = [SPACE_ADMIN, "cluster-admin"].contains(&account.spec.role()?);
        Some((MemberBindingSpec::ROLES[usize::from(may_delete)], plane_subjects(view, account)))
    });
    let write = match (view.get::<MemberBindingSpec>(&key)?, desired) {
        (None, None) => None,
        (None, Some((role, subjects))) => {
            let mut object = binding(key.name(), space, role, subjects);
            object.metadata.labels = Some([(MemberBindingSpec::NAME.into(), "true".into())].into());
            Some(Write::create(&key, to_value(object)))
        }
        (Some(old), Some((role, subjects))) if old.spec.role_ref.name == role => {
            let subjects: Vec<Value> = subjects.iter().map(to_value).collect();
            (old.spec.subjects != subjects).then(|| old.patch(json!({"subjects": subjects})))
        }
        // A roleRef cannot be changed. If another role is wanted, the next plan creates the binding again.
        (Some(old), _) => Some(old.delete()),
    };
    Ok(write.map(|write| write.on_behalf_of([space.key.clone()])))
}

/// The keys of the labels and annotations that a space has from its account. They are recorded in an annotation, so
/// that a key which the account drops can be removed from the space, without removing the keys that an admin has set.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct InheritedKeys {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    annotations: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    labels: Vec<String>,
}

/// The patch that gives a space its account's labels and annotations, and removes those that the account no longer
/// gives; `None` if nothing differs.
pub(super) fn inherit_metadata(space: &Space, account: Option<&Account>) -> Option<Write> {
    if account.is_some_and(|account| account.spec.check().is_err()) {
        return None;
    }
    let from_account = account.map(|account| account.spec.space.space_template.metadata.clone()).unwrap_or_default();
    let recorded = space.meta.annotation(well_known::FROM_ACCOUNT);
    let before: InheritedKeys = recorded.and_then(|keys| serde_json::from_str(keys).ok()).unwrap_or_default();
    let may_inherit = |key: &&String| !SpaceSpec::is_bookkeeping(key) && *key != berth_model::manifest::LAST_APPLIED;
    let keys_of = |map: &BTreeMap<String, String>| map.keys().filter(may_inherit).cloned().collect();
    let current_keys =
        InheritedKeys { annotations: keys_of(&from_account.annotations), labels: keys_of(&from_account.labels) };

    let mut patch = json!({});
    for (field, before, from_account, present) in [
        ("labels", &before.labels, &from_account.labels, &space.meta.labels),
        ("annotations", &before.annotations, &from_account.annotations, &space.meta.annotations),
    ] {
        let keys = before.iter().chain(from_account.keys()).filter(may_inherit);
        for key in keys.filter(|key| from_account.get(*key) != present.get(*key)) {
            patch[field][key] = json!(from_account.get(key));
        }
    }
    let record = (current_keys != InheritedKeys::default()).then(|| to_text(current_keys));
    if record.as_deref() != recorded {
        patch["annotations"][well_known::FROM_ACCOUNT] = json!(record);
    }
    (patch != json!({})).then(|| space.patch(json!({"metadata": patch})))
}
