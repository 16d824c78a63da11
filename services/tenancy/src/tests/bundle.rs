use berth_model::Kind;
use serde_json::json;

use super::plane::{Plane, config_map};

#[test]
fn a_bundle_follows_the_clusters_labels_and_is_not_ready_before_they_hold_it() {
    let mut plane = Plane::new();
    plane.add_cluster("two", json!({"tier": "gold"}));
    let spec = json!({"clusters": {"matchLabels": {"tier": "gold"}}, "manifests": [config_map("a")]});
    let bundle = plane.put(Kind::Bundle, "addons", json!({"spec": spec}));
    plane.reconcile();
    assert_eq!((&*plane.reason(&bundle), plane.delivered(Kind::Bundle)), ("Delivering", vec![config_map("a")]));
    plane.converge();
    assert_eq!((&*plane.reason(&bundle), &plane.get(&bundle)["status"]["applied"]), ("Applied", &json!(1)));
    plane.add_cluster("two", json!({"tier": "silver"}));
    plane.converge();
    assert_eq!((&*plane.reason(&bundle), plane.deliveries(Kind::Bundle)), ("NoCluster", vec![]));
}

#[test]
fn an_invalid_edit_leaves_the_last_good_objects_in_the_clusters() {
    let mut plane = Plane::new();
    plane.put(Kind::Bundle, "addons", json!({"spec": {"manifests": [config_map("a")]}}));
    plane.converge();
    let bundle = plane.put(Kind::Bundle, "addons", json!({"spec": {"manifests": [config_map("b"), config_map("b")]}}));
    plane.converge();
    assert_eq!((&*plane.reason(&bundle), plane.delivered(Kind::Bundle)), ("InvalidBundle", vec![config_map("a")]));
}

#[test]
fn a_deleted_bundle_stays_until_its_objects_are_removed() {
    let mut plane = Plane::new();
    let bundle = plane.put(Kind::Bundle, "addons", json!({"spec": {"manifests": [config_map("a")]}}));
    plane.converge();
    plane.delete(&bundle);
    plane.reconcile();
    assert_eq!(plane.reason(&bundle), "Removing");
    plane.converge();
    assert!(plane.get(&bundle).is_null());
}

#[test]
fn a_roll_out_and_a_dependent_bundle_wait_for_health() {
    let mut plane = Plane::new();
    ["two", "three"].iter().for_each(|name| drop(plane.add_cluster(name, json!({}))));
    let heal = |plane: &mut Plane| {
        for key in plane.deliveries(Kind::Bundle) {
            let mut conditions = plane.get(&key)["status"]["conditions"].clone();
            let mut healthy = conditions[0].clone();
            healthy["type"] = "Healthy".into();
            conditions.as_array_mut().unwrap().push(healthy);
            plane.merge(&key, &json!({"status": {"conditions": conditions}}));
        }
    };
    let count = |plane: &Plane, value: &str| {
        plane.delivered(Kind::Bundle).iter().filter(|object| **object == config_map(value)).count()
    };
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [config_map("a")]});
    let base = plane.put(Kind::Bundle, "base", json!({"spec": {"manifests": [list], "rollout": {"batch": "34%"}}}));
    let app =
        plane.put(Kind::Bundle, "app", json!({"spec": {"manifests": [config_map("app")], "dependsOn": ["base"]}}));
    plane.converge();
    assert_eq!(
        (count(&plane, "a"), count(&plane, "app"), &plane.get(&base)["status"]["stage"]),
        (2, 0, &json!("1 of 2"))
    );
    heal(&mut plane);
    plane.reconcile();
    assert_eq!((count(&plane, "a"), count(&plane, "app")), (3, 2));
    plane.put(Kind::Bundle, "base", json!({"spec": {"dependsOn": ["app"]}}));
    plane.converge();
    assert_eq!(plane.reason(&app), "InvalidBundle");
}
