//! Berth's own objects for a space, in its cluster and in the platform plane.

use berth_model::{Key, Kind, Known, Write, kinds::*, marks};
use serde_json::{Value, json};

use crate::{View, delivery};

const MEMBERS_BINDING: &str = "berth-members";
/// The binding for [`SpaceRef::deputy`].
const DEPUTY_BINDING: &str = "berth-templates";

pub(super) fn key(space: &Space, cluster: &Key) -> Option<Key> {
    DeliverySpec::key(cluster, "space", &[&space.reference().id])
}

fn binding(name: &str, space: &Space, role: &str, subjects: Vec<Value>) -> Value {
    json!({
        "apiVersion": Kind::RoleBinding.api_version(),
        "kind": Kind::RoleBinding.name(),
        "metadata": {"name": name, "namespace": space.key.name()},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
        "subjects": subjects,
    })
}

fn subjects(account: &Account) -> Vec<Value> {
    account.spec.subjects.iter().map(Member::subject).collect()
}

/// A cluster's `kiosk-space-admin` cannot delete the namespace there: a space is deleted in the platform plane.
fn space_admin_role() -> Value {
    let mut role = SpaceSpec::admin_role();
    role["metadata"]["annotations"] = json!({marks::IF_MISSING: "true"});
    role
}

fn frame(space: &Space, cluster: &Cluster, objects: Vec<Value>) -> DeliverySpec {
    let reference = space.reference();
    let draft = delivery::draft(cluster, &space.key, objects);
    DeliverySpec { owner: reference.owner(), space: Some(reference), reach: Reach::Frame, ..draft }
}

/// The namespace and, once the space is open, the bindings.
pub(super) fn wanted(space: &Space, account: Option<&Account>, cluster: &Cluster) -> DeliverySpec {
    let Markings { mut labels, annotations, .. } = space.markings(account);
    // Other tenants share the nodes.
    labels.entry("pod-security.kubernetes.io/enforce".into()).or_insert("baseline".into());
    let metadata = json!({"name": space.key.name(), "labels": labels, "annotations": annotations});
    let mut objects = vec![json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})];
    let role = account.and_then(|account| account.spec.role());
    objects.extend((role == Some(SPACE_ADMIN)).then(space_admin_role));
    if space.status.detail.is_open {
        let deputy = json!({"apiGroup": RBAC, "kind": "User", "name": space.reference().deputy()});
        objects.push(binding(DEPUTY_BINDING, space, role.unwrap_or("admin"), vec![deputy]));
        let members = role.zip(account.map(subjects)).filter(|(_, subjects)| !subjects.is_empty());
        objects.extend(members.map(|(role, subjects)| binding(MEMBERS_BINDING, space, role, subjects)));
    }
    frame(space, cluster, objects)
}

/// What was delivered, without anybody's rights.
pub(super) fn locked(space: &Space, cluster: &Cluster, sent: &Delivery) -> DeliverySpec {
    let objects = sent.spec.objects.iter().map(|object| json!(object));
    frame(space, cluster, objects.filter(|object| object["kind"] != Kind::RoleBinding.name()).collect())
}

/// The write that brings the members' rights in the platform plane up to date, if one is due. There they can ask for
/// access and, with a role that allows it, make instances and delete the space. They can run nothing.
pub(crate) fn bind(view: &View, space: &Space, account: Option<&Account>) -> Known<Option<Write>> {
    let Ok(key) = Key::platform(Kind::RoleBinding, space.key.name(), MemberBindingSpec::NAME) else { return Ok(None) };
    let wanted = account.filter(|account| space.status.detail.is_open && !account.spec.subjects.is_empty());
    let wanted = wanted.and_then(|account| {
        let may_delete = [SPACE_ADMIN, "cluster-admin"].contains(&account.spec.role()?);
        Some((MemberBindingSpec::ROLES[usize::from(may_delete)], subjects(account)))
    });
    let write = match (view.get::<MemberBindingSpec>(&key)?, wanted) {
        (None, None) => None,
        (None, Some((role, subjects))) => {
            let mut object = binding(key.name(), space, role, subjects);
            object["metadata"]["labels"] = json!({MemberBindingSpec::NAME: "true"});
            Some(Write::create(&key, object))
        }
        (Some(old), Some((role, subjects))) if old.spec.role_ref.name == role => {
            (old.spec.subjects != subjects).then(|| old.patch(json!({"subjects": subjects})))
        }
        (Some(old), _) => Some(old.delete()),
    };
    Ok(write.map(|write| write.on_behalf_of([space.key.clone()])))
}

/// The write that gives a space its account's labels and annotations, and takes away those that it no longer gives.
pub(super) fn mark(space: &Space, account: Option<&Account>) -> Option<Write> {
    if account.is_some_and(|account| account.spec.check().is_err()) {
        return None;
    }
    let given = account.map(|account| account.spec.space.space_template.metadata.clone()).unwrap_or_default();
    let before: Value =
        serde_json::from_str(space.meta.annotation(marks::FROM_ACCOUNT).unwrap_or_default()).unwrap_or_default();
    let (mut patch, mut keys) = (json!({}), json!({}));
    let sorts =
        [("labels", &given.labels, &space.meta.labels), ("annotations", &given.annotations, &space.meta.annotations)];
    for (sort, given, has) in sorts {
        let is_free = |key: &&str| !SpaceSpec::is_bookkeeping(key) && *key != berth_model::manifest::LAST_APPLIED;
        let own: Vec<&str> = given.keys().map(String::as_str).filter(is_free).collect();
        let earlier = before[sort].as_array().into_iter().flatten().filter_map(Value::as_str).filter(is_free);
        for key in earlier.chain(own.iter().copied()).filter(|key| given.get(*key) != has.get(*key)) {
            patch[sort][key] = json!(given.get(key));
        }
        if !own.is_empty() {
            keys[sort] = json!(own);
        }
    }
    let keys = (keys != json!({})).then(|| keys.to_string());
    if keys.as_deref() != space.meta.annotation(marks::FROM_ACCOUNT) {
        patch["annotations"][marks::FROM_ACCOUNT] = json!(keys);
    }
    (patch != json!({})).then(|| space.patch(json!({"metadata": patch})))
}
