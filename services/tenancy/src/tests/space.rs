use berth_model::{Kind, well_known};
use chrono::TimeDelta;
use serde_json::json;

use super::plane::{Plane, key, template};

/// Whether the members have rights in the space's cluster, and in the platform plane.
fn members_have_rights(plane: &Plane) -> [bool; 2] {
    [
        plane.delivered(Kind::Namespace).iter().any(|object| object["kind"] == "RoleBinding"),
        !plane.get(&key(Kind::RoleBinding, "berth-space-members")).is_null(),
    ]
}

#[test]
fn members_get_no_rights_before_the_quota_and_the_mandatory_templates_are_in_force() {
    let mut plane = Plane::new();
    plane.put(Kind::Template, "base", template("a"));
    plane.put(
        Kind::Account,
        "web",
        json!({"spec": {"space": {"templateInstances": [{"spec": {"template": "base"}}]}}}),
    );
    plane.put(Kind::AccountQuota, "pods", json!({"spec": {"account": "web", "quota": {"hard": {"pods": 4}}}}));
    let space = plane.add_space("shop");
    for (awaited, reason) in [
        (Kind::Namespace, "Delivering"),
        (Kind::AccountQuota, "WaitingForQuota"),
        (Kind::TemplateInstance, "Deploying"),
    ] {
        plane.reconcile();
        assert_eq!((&*plane.reason(&space), members_have_rights(&plane)), (reason, [false; 2]));
        plane.confirm(awaited);
    }
    plane.converge();
    assert_eq!((&*plane.reason(&space), members_have_rights(&plane)), ("Ready", [true; 2]));
}

#[test]
fn a_space_whose_account_is_missing_keeps_its_namespace_and_loses_its_members() {
    let mut plane = Plane::with_open_space();
    plane.lose(&key(Kind::Account, "web"));
    plane.converge();
    assert_eq!(plane.reason(&key(Kind::Namespace, "shop")), "AccountNotFound");
    assert_eq!(members_have_rights(&plane), [false; 2]);
    assert_eq!(plane.delivered(Kind::Namespace)[0]["kind"], "Namespace");
}

#[test]
fn a_label_that_the_account_drops_is_removed_and_an_admins_stays() {
    let mut plane = Plane::with_open_space();
    let space = plane.put(Kind::Namespace, "shop", json!({"metadata": {"labels": {"own": "x"}}}));
    for (tier, record) in [(json!("gold"), json!(r#"{"labels":["tier"]}"#)), (json!(null), json!(null))] {
        let settings = json!({"spaceTemplate": {"metadata": {"labels": {"tier": tier}}}});
        plane.put(Kind::Account, "web", json!({"spec": {"space": settings}}));
        plane.converge();
        let metadata = &plane.get(&space)["metadata"];
        assert_eq!([&metadata["labels"]["tier"], &metadata["labels"]["own"]], [&tier, &json!("x")]);
        assert_eq!(metadata["annotations"][well_known::FROM_ACCOUNT], record);
    }
}

#[test]
fn a_creation_that_views_has_abandoned_is_undone_after_a_minute() {
    let mut plane = Plane::new();
    plane.put(
        Kind::Account,
        "web",
        json!({"spec": {"space": {"templateInstances": [{"spec": {"template": "absent"}}]}}}),
    );
    let space = plane.add_space("shop");
    plane.merge(&space, &json!({"metadata": {"annotations": {well_known::INITIALIZING: "true"}}}));
    plane.converge();
    assert_eq!(plane.reason(&space), "TemplateFailed");
    plane.pass(TimeDelta::seconds(60));
    assert_eq!(plane.writes(&space), [("delete", Kind::Namespace)]);
}
