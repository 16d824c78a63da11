use berth_model::{Key, Kind, well_known};
use serde_json::{Value, json};

use super::plane::{Plane, config_map, template};

/// An open space with a deployed instance of the Template `base`.
fn deployed(sync: bool) -> (Plane, Key) {
    let mut plane = Plane::with_open_space();
    plane.put(Kind::Template, "base", template("old"));
    let instance = plane.put(Kind::TemplateInstance, "app", json!({"spec": {"template": "base", "sync": sync}}));
    plane.converge();
    (plane, instance)
}

fn value(plane: &Plane) -> Value {
    plane.delivered(Kind::TemplateInstance)[0]["data"]["value"].clone()
}

#[test]
fn a_changed_template_reaches_only_instances_that_sync() {
    for (sync, expected) in [(true, "new"), (false, "old")] {
        let (mut plane, instance) = deployed(sync);
        plane.put(Kind::Template, "base", template("new"));
        plane.converge();
        assert_eq!((&*plane.reason(&instance), value(&plane)), ("Deployed", json!(expected)));
    }
}

#[test]
fn a_template_that_no_longer_renders_leaves_the_last_good_objects() {
    let (mut plane, instance) = deployed(true);
    plane.put(Kind::Template, "base", template("${namespace.metadata.labels.absent}"));
    plane.converge();
    assert_eq!((&*plane.reason(&instance), value(&plane)), ("ErrorReplaceParameters", json!("old")));
}

#[test]
fn no_owner_reaches_the_delivery_before_that_is_deleted() {
    let (mut plane, instance) = deployed(false);
    plane.merge(&instance, &json!({"metadata": {"annotations": {well_known::NO_OWNER: "true"}}}));
    plane.delete(&instance);
    assert_eq!(plane.writes(&instance), [("patch", Kind::Delivery)]);
    plane.reconcile();
    let delivery = plane.get(&plane.deliveries(Kind::TemplateInstance)[0]);
    assert!(delivery["spec"]["keep"] == true && delivery["metadata"]["deletionTimestamp"].is_string());
}

#[test]
fn a_member_cannot_change_or_remove_a_mandatory_instances_objects() {
    let mut plane = Plane::with_open_space();
    plane.put(Kind::Template, "base", template("mandatory"));
    plane.put(Kind::Template, "other", template("chosen"));
    let entry = json!({"metadata": {"name": "app"}, "spec": {"template": "base"}});
    plane.put(Kind::Account, "web", json!({"spec": {"space": {"templateInstances": [entry]}}}));
    plane.converge();
    let instance = plane.put(Kind::TemplateInstance, "app", json!({"spec": {"template": "other"}}));
    assert!(plane.writes(&instance).iter().all(|(_, kind)| *kind != Kind::Delivery));
    plane.delete(&instance);
    assert_eq!(plane.writes(&instance), [("patch", Kind::TemplateInstance)]);
    plane.converge();
    assert_eq!((&plane.get(&instance)["spec"]["template"], value(&plane)), (&json!("base"), json!("mandatory")));
}

#[test]
fn a_chart_goes_to_the_worker_unless_an_earlier_release_has_rendered_it() {
    let mut plane = Plane::with_open_space();
    let chart = json!({"repository": {"name": "app", "repoUrl": "https://charts.example"}});
    plane.put(
        Kind::Template,
        "base",
        json!({"resources": {"helm": {"chart": chart, "values": "space: ${NAMESPACE}"}}}),
    );
    let instance = plane.put(Kind::TemplateInstance, "app", json!({"spec": {"template": "base"}}));
    plane.converge();
    let delivery = plane.deliveries(Kind::TemplateInstance).remove(0);
    assert_eq!(plane.get(&delivery)["spec"]["helm"]["values"], r#"{"space":"shop"}"#);
    plane.merge(&delivery, &json!({"spec": {"helm": null, "template": null, "objects": [config_map("rendered")]}}));
    plane.merge(&instance, &json!({"spec": {"sync": true}}));
    plane.converge();
    assert_eq!((&plane.get(&delivery)["spec"]["helm"], value(&plane)), (&Value::Null, json!("rendered")));
}
