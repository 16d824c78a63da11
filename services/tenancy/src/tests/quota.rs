//! Tests the AccountQuota's planner. `quota/simulation.rs` tests how the shares are computed.

use berth_model::{Key, Kind, well_known};
use serde_json::json;

use super::plane::{Plane, key};

fn add_quota(plane: &mut Plane) -> Key {
    plane.put(Kind::AccountQuota, "pods", json!({"spec": {"account": "web", "quota": {"hard": {"pods": 4}}}}))
}

/// The pods that each delivered ResourceQuota allows.
fn shares(plane: &Plane) -> Vec<String> {
    plane
        .delivered(Kind::AccountQuota)
        .iter()
        .map(|quota| quota["spec"]["hard"]["pods"].as_str().unwrap().into())
        .collect()
}

#[test]
fn a_share_is_not_delivered_before_it_is_stored_in_the_status() {
    let mut plane = Plane::with_open_space();
    let quota = add_quota(&mut plane);
    plane.merge(&quota, &json!({"metadata": {"finalizers": [well_known::TENANCY_FINALIZER]}}));
    assert_eq!(plane.writes(&quota), [("report", Kind::AccountQuota)]);
    plane.converge();
    assert_eq!((&*plane.reason(&quota), shares(&plane)), ("Enforced", vec!["4".into()]));
}

#[test]
fn a_new_space_gets_nothing_until_the_other_has_confirmed_its_cut() {
    let mut plane = Plane::with_open_space();
    add_quota(&mut plane);
    plane.converge();
    plane.add_space("second");
    plane.reconcile();
    let mut unconfirmed = shares(&plane);
    unconfirmed.sort();
    assert_eq!(unconfirmed, ["0", "2"]);
    plane.converge();
    assert_eq!(shares(&plane), ["2", "2"]);
}

#[test]
fn a_lost_space_keeps_its_limit_and_a_deleted_one_gives_it_back() {
    for (is_deleted, expected) in [(false, 1), (true, 0)] {
        let (mut plane, space) = (Plane::with_open_space(), key(Kind::Namespace, "shop"));
        add_quota(&mut plane);
        plane.converge();
        if is_deleted {
            plane.delete(&space)
        } else {
            plane.lose(&space)
        }
        plane.converge();
        assert_eq!(shares(&plane).len(), expected);
    }
}

#[test]
fn the_release_annotation_does_not_stay_for_a_later_outage() {
    let mut plane = Plane::with_open_space();
    let quota = add_quota(&mut plane);
    plane.converge();
    plane.set_cluster_ready("one", false);
    plane.merge(&quota, &json!({"metadata": {"annotations": {well_known::RELEASE_SHARES: "one"}}}));
    plane.reconcile();
    assert_eq!(plane.get(&quota)["status"]["namespaces"][0]["state"], "Released");
    assert_eq!(plane.get(&quota)["metadata"]["annotations"], json!({}));
}
