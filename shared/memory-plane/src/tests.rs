//! The planes keep Kubernetes' rules, on which every planner's tests rely.

use berth_model::{Any, Change, Failure, Key, Kind, Meta, kinds::BundleSpec};
use chrono::TimeDelta;
use serde_json::json;

use crate::{Controller, NamespaceController, Planes, settle};

fn planes_with_bundle(finalizers: &[&str]) -> (Planes, Key) {
    let (mut planes, key) = (Planes::default(), Key::platform(Kind::Bundle, "", "addons").unwrap());
    planes.create(&key, &json!({"metadata": {"finalizers": finalizers}, "spec": {}}));
    (planes, key)
}

fn meta(planes: &Planes, key: &Key) -> Meta {
    planes.objects()[key].meta().clone()
}

#[test]
fn only_a_change_moves_the_resource_version_and_only_a_spec_change_the_generation() {
    let (mut planes, key) = planes_with_bundle(&[]);
    let (label, spec) = (json!({"metadata": {"labels": {"a": "b"}}}), json!({"spec": {"manifests": [{}]}}));
    for (patch, is_change, generation) in [
        (&label, true, 1),
        (&label, false, 1),
        (&json!({"status": {"observedGeneration": 1, "phase": "Ready"}}), true, 1),
        (&json!({"spec": {"absent": null}}), false, 1),
        (&spec, true, 2),
        (&spec, false, 2),
    ] {
        let before = meta(&planes, &key);
        planes.patch(&key, patch);
        let after = meta(&planes, &key);
        assert_eq!((after.resource_version != before.resource_version, after.generation), (is_change, generation));
    }
}

#[test]
fn a_write_from_an_outdated_read_is_a_conflict() {
    let (mut planes, key) = planes_with_bundle(&[]);
    let read = planes.get::<BundleSpec>(&key).unwrap().clone();
    assert_eq!(planes.write(&read.add_finalizer("first").unwrap()), Ok(()));
    for write in [read.add_finalizer("second").unwrap(), read.confirm(), read.delete()] {
        assert_eq!(planes.write(&write), Err(Failure::Conflict));
    }
    assert_eq!(meta(&planes, &key).finalizers, ["first"]);
}

#[test]
fn a_deleted_object_stays_until_its_last_finalizer_is_removed() {
    let (mut planes, key) = planes_with_bundle(&["held"]);
    planes.delete(&key);
    assert!(meta(&planes, &key).is_deleting() && meta(&planes, &key).generation == 2);
    planes.patch(&key, &json!({"metadata": {"finalizers": []}}));
    assert!(planes.json(&key).is_none());
    assert!(matches!(planes.changes().last(), Some(Change::Deleted(_, last)) if last.is_deleting()));
}

#[test]
fn a_loaded_object_never_gets_its_old_resource_version_again() {
    let (mut planes, key) = (Planes::default(), Key::platform(Kind::Bundle, "", "addons").unwrap());
    let json = json!({"metadata": {"uid": "real", "resourceVersion": "1"}}).to_string().into_bytes();
    planes.load(Any::parse(key.clone(), &json).unwrap(), json);
    planes.patch(&key, &json!({"metadata": {"labels": {"a": "b"}}}));
    assert_eq!((&*meta(&planes, &key).uid, &*meta(&planes, &key).resource_version), ("real", "2"));
}

#[test]
fn a_deleted_namespace_stays_until_it_is_empty() {
    let mut planes = Planes::default();
    let namespace = Key::platform(Kind::Namespace, "", "shop").unwrap();
    let instance = Key::platform(Kind::TemplateInstance, "shop", "app").unwrap();
    planes.create(&namespace, &json!({}));
    planes.create(&instance, &json!({"metadata": {"finalizers": ["held"]}}));
    planes.delete(&namespace);
    settle(&mut planes, &mut [&mut NamespaceController], TimeDelta::zero()).unwrap();
    assert!(meta(&planes, &namespace).is_deleting() && meta(&planes, &instance).is_deleting());
    planes.patch(&instance, &json!({"metadata": {"finalizers": []}}));
    settle(&mut planes, &mut [&mut NamespaceController], TimeDelta::zero()).unwrap();
    assert!(planes.objects().is_empty());
}

#[test]
fn a_controller_that_never_rests_is_an_error_and_not_a_hang() {
    struct Restless;
    impl Controller for Restless {
        fn step(&mut self, _: &mut Planes) -> bool {
            true
        }
    }
    assert!(settle(&mut Planes::default(), &mut [&mut Restless], TimeDelta::zero()).is_err());
}
