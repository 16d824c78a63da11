use berth_model::Kind;
use chrono::TimeDelta;
use serde_json::json;

use super::plane::{Plane, key};

#[test]
fn a_space_over_the_limit_is_neither_counted_nor_delivered() {
    let mut plane = Plane::with_open_space();
    let account = plane.put(Kind::Account, "web", json!({"spec": {"space": {"limit": 1}}}));
    let second = plane.add_space("second");
    plane.converge();
    assert_eq!(plane.get(&account)["status"]["namespaces"].as_array().unwrap().len(), 1);
    assert_eq!((&*plane.reason(&second), plane.deliveries(Kind::Namespace).len()), ("NoSeat", 1));
}

#[test]
fn a_reservation_is_dropped_only_when_it_has_expired_and_a_live_read_finds_no_space() {
    let mut plane = Plane::new();
    plane.converge();
    let reservation =
        json!({"name": "shop", "cluster": {"name": "one", "namespace": "clusters"}, "pendingSince": plane.now()});
    let account = plane.put(Kind::Account, "web", json!({"status": {"namespaces": [reservation]}}));
    let plan = plane.plan(&account);
    assert!(plan.is_idle());
    assert_eq!(plan.recheck, Some(plane.now() + TimeDelta::seconds(20)));
    plane.pass(TimeDelta::seconds(20));
    assert_eq!(plane.writes(&account), [("confirm", Kind::Namespace), ("report", Kind::Account)]);
}

#[test]
fn tokens_are_not_replaced_while_a_removed_member_can_still_read_them() {
    let mut plane = Plane::with_open_space();
    let account = plane.put(Kind::Account, "web", json!({"spec": {"subjects": [{"kind": "User", "name": "bob"}]}}));
    let first = plane.plan(&account).chains.concat().pop().unwrap();
    assert!(matches!(first.op, berth_model::Op::Status(_, status) if status["removals"] == 0));
    plane.reconcile();
    assert_eq!(plane.get(&key(Kind::RoleBinding, "berth-space-members"))["subjects"][0]["name"], "bob");
    assert_eq!(plane.get(&account)["status"]["removals"], 1);
}

#[test]
fn each_step_of_a_members_removal_is_urgent_and_a_new_space_is_not() {
    let mut plane = Plane::with_open_space();
    let account = plane.put(Kind::Account, "web", json!({"spec": {"subjects": [{"kind": "User", "name": "bob"}]}}));
    assert!(plane.is_urgent(&key(Kind::Namespace, "shop")) && !plane.is_urgent(&account));
    let bob = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": "bob"});
    plane.put(Kind::RoleBinding, "berth-space-members", json!({"subjects": [bob]}));
    let delivery = plane.deliveries(Kind::Namespace).remove(0);
    plane.merge(&delivery, &json!({"status": {"objects": [{"kind": "RoleBinding"}]}}));
    assert!(plane.is_urgent(&key(Kind::Namespace, "shop")) && plane.is_urgent(&account));
    plane.converge();
    let second = plane.add_space("second");
    assert!(!plane.is_urgent(&account) && !plane.is_urgent(&second));
}
