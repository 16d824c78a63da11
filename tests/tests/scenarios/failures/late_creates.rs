//! A hung cluster may carry out a create after the worker has looked for the object in order to delete it.
//!
//! To simulate that, admission control rejects the worker's create, and the test itself creates the object later.

use berth_tests::*;

use super::targets::import;

/// Guards against objects that are left in a cluster for ever, with no owner.
#[tokio::test]
async fn an_object_that_is_created_just_after_its_owner_was_deleted_is_removed() {
    let (berth, plane) = Berth::up("--plane target").await;
    let target = berth.plane("target").await;
    plane.purposes(json!({"lent": purpose("none", "Shared", json!({}))})).await;
    import(&berth, "lent", &target.login).await;
    tokio::join!(a_tenants_namespace(&plane, &target), delivered_objects(&plane, &target));
}

async fn a_tenants_namespace(plane: &Plane, target: &Plane) {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["namespaces"], "operations": ["CREATE"]});
    let admission = |kind: &str, spec: Value| {
        let mut object = core(kind, "hold-back");
        (object["apiVersion"], object["spec"]) = (json!("admissionregistration.k8s.io/v1"), spec);
        object
    };
    let is_allowed = "!object.metadata.name.startsWith('brief-') || 'late' in object.metadata.?labels.orValue({})";
    let validations = json!([{"expression": is_allowed, "message": "held back"}]);
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": validations});
    let binding = json!({"policyName": "hold-back", "validationActions": ["Deny"]});
    target.apply(admission("ValidatingAdmissionPolicy", policy)).await;
    target.apply(admission("ValidatingAdmissionPolicyBinding", binding)).await;
    let (dry_run, trial) = (Resource::NAMESPACES.within("").with("dryRun", "All"), core("Namespace", "brief-trial"));
    until("the policy is in force", async || target.api.create(&dry_run, &trial).await.is_err()).await;

    plane.apply_all([request("brief", "lent"), access("brief", "brief", "view")]).await;
    let is_namespace_access =
        |access: &Value| access["spec"]["token"].is_null() && message(access).contains("held back");
    let accesses = plane.wait_all(Kind::Access, |all| all.iter().any(is_namespace_access)).await;
    let access = accesses.iter().find(|access| is_namespace_access(access)).unwrap();
    let name = text(&access["spec"]["homeNamespace"]);

    plane.delete(Kind::ClusterRequest, "brief").await;
    let key = name_of(&access["metadata"]);
    until("the Access is being deleted", async || {
        plane.get(Kind::Access, &key).await.is_none_or(|access| !access["metadata"]["deletionTimestamp"].is_null())
    })
    .await;
    // Give the worker time to look for the namespace. That cannot be observed, and if it has not looked by then, the
    // test passes without proving anything.
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    let mut late = core("Namespace", name);
    late["metadata"]["labels"] = json!({"late": "true", "berth.dev/access-uid": access["metadata"]["uid"]});
    target.apply(late).await;
    plane.gone(Kind::Access, &key).await;
    assert_eq!(target.find(Resource::NAMESPACES, "", name).await, None);
}

/// Bundles stand in for everything that is delivered, such as a space's namespace. One Bundle is deleted, and another
/// is edited.
async fn delivered_objects(plane: &Plane, target: &Plane) {
    Webhook::install(target, |_| Some(json!({"code": 504, "message": "held back"}))).await;
    let create_late = async |name: &str, edit: Option<Value>| {
        let (late, prompt) = (format!("{name}-late"), format!("{name}-prompt"));
        let manifests = [Webhook::marked(&late), core("ConfigMap", &prompt)];
        plane.apply(object(Kind::Bundle, name, json!({"clusters": {}, "manifests": manifests}))).await;
        let is_held =
            |delivery: &Value| delivery["spec"]["source"]["name"] == name && message(delivery).contains("held back");
        plane.wait_all(Kind::Delivery, |all| all.iter().any(is_held)).await;
        let mut late = core("ConfigMap", &late);
        late["metadata"]["labels"] =
            target.find(Resource::CONFIG_MAPS, "default", &prompt).await.unwrap()["metadata"]["labels"].take();
        match edit {
            Some(patch) => drop(plane.patch(Kind::Bundle, name, patch).await),
            None => plane.delete(Kind::Bundle, name).await,
        }
        // The worker looks for both objects at once. So when this one is gone, it has looked for the late one too.
        target.await_absent(Resource::CONFIG_MAPS, "default", &prompt).await;
        target.apply(late).await;
        target.await_absent(Resource::CONFIG_MAPS, "default", &format!("{name}-late")).await;
    };
    let other_object = json!({"spec": {"manifests": [core("ConfigMap", "other")]}});
    tokio::join!(create_late("deleted", None), create_late("edited", Some(other_object)));
    plane.gone(Kind::Bundle, "deleted").await;
    plane.phase(Kind::Bundle, "edited", "Applied").await;
}
