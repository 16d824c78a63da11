//! Tests the planners for Clusters, including child planes, and for Deliveries.

use berth_model::{Kind, well_known};
use serde_json::json;

use super::plane::{Plane, key};

#[test]
fn a_cluster_is_kept_while_a_lost_spaces_data_is_in_it() {
    let (mut plane, cluster) = (Plane::with_open_space(), key(Kind::Cluster, "one"));
    plane.lose(&key(Kind::Namespace, "shop"));
    plane.converge();
    assert_eq!(plane.get(&cluster)["metadata"]["finalizers"], json!([well_known::SPACES_FINALIZER]));
    plane.delete(&plane.deliveries(Kind::Namespace)[0]);
    plane.converge();
    assert_eq!(plane.get(&cluster)["metadata"]["finalizers"], json!([]));
}

#[test]
fn a_child_plane_gets_no_account_before_it_enforces_the_quota() {
    let mut plane = Plane::new();
    plane.put(Kind::AccountQuota, "pods", json!({"spec": {"account": "web", "quota": {"hard": {"pods": 4}}}}));
    plane.add_cluster("child", json!({well_known::SPACES: "true", well_known::CHILD_PLANE: "true"}));
    plane.reconcile();
    assert_eq!([Kind::AccountQuota, Kind::Account].map(|kind| plane.deliveries(kind).len()), [1, 0]);
    plane.converge();
    assert_eq!(plane.delivered(Kind::Account)[0]["spec"]["subjects"][0]["name"], "ann");
}

#[test]
fn a_deleted_account_with_spaces_in_a_child_plane_stays_there_without_members() {
    let mut plane = Plane::new();
    plane.add_cluster("child", json!({well_known::SPACES: "true", well_known::CHILD_PLANE: "true"}));
    plane.converge();
    plane.merge(&plane.deliveries(Kind::Account)[0], &json!({"status": {"hasSpaces": true}}));
    plane.delete(&key(Kind::Account, "web"));
    plane.converge();
    assert_eq!(plane.delivered(Kind::Account)[0]["spec"], json!({"subjects": [], "space": {"limit": 0}}));
}

#[test]
fn a_delivery_is_removed_only_after_a_live_read_finds_its_cluster_gone() {
    let mut plane = Plane::with_open_space();
    let delivery = plane.deliveries(Kind::Namespace).remove(0);
    assert_eq!(plane.writes(&delivery), []);
    plane.lose(&key(Kind::Cluster, "one"));
    assert_eq!(plane.writes(&delivery), [("confirm", Kind::Cluster), ("delete", Kind::Delivery)]);
    plane.reconcile();
    assert!(plane.get(&delivery).is_null());
}
