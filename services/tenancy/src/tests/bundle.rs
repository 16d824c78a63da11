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
