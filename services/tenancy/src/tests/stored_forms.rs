//! Deliveries outlive a release. If an upgrade changed their names, owners or digests, every cluster would have its
//! objects applied again, or would refuse them as another owner's.

use berth_model::{Kind, names, well_known};
use serde_json::json;

use super::plane::{Plane, config_map, template};

#[test]
fn deliveries_are_the_same_as_those_that_the_first_release_stored() {
    let mut plane = Plane::new();
    plane.add_cluster("child", json!({well_known::SPACES: "true", well_known::CHILD_PLANE: "true"}));
    plane.put(Kind::Template, "base", template("${NAMESPACE}"));
    let base = plane.put(
        Kind::Template,
        "base",
        json!({"metadata": {"annotations": {well_known::CLUSTER_SCOPED: "true", "a": "b"}}}),
    );
    // A Delivery records its Template's resourceVersion.
    plane.set_resource_version(&base, "1");
    plane.put(Kind::Bundle, "addons", json!({"spec": {"manifests": [config_map("a")]}}));
    let subjects =
        json!([{"kind": "Group", "name": "devs"}, {"kind": "ServiceAccount", "name": "ci", "namespace": "tools"}]);
    let space = json!({"clusterRole": "kiosk-space-admin", "spaceTemplate": {"metadata": {"labels": {"a": "b"}}}, "templateInstances": [{"spec": {"template": "base"}}]});
    plane.put(Kind::Account, "web", json!({"spec": {"subjects": subjects, "space": space}}));
    let selector = json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}, {"scopeName": "Terminating", "operator": "Exists"}]});
    let scoped = json!({"hard": {"limits.memory": "3Gi"}, "scopes": ["NotBestEffort"], "scopeSelector": selector});
    for (name, quota) in [("plain", json!({"hard": {"pods": 4, "limits.cpu": "1500m"}})), ("scoped", scoped)] {
        plane.put(Kind::AccountQuota, name, json!({"spec": {"account": "web", "quota": quota}}));
    }
    plane.add_space("shop");
    plane.put(Kind::TemplateInstance, "chosen", json!({"spec": {"template": "base"}}));
    plane.converge();

    let expected = [
        (Kind::Namespace, 1, "tgig4hamreq5eadn"),
        (Kind::AccountQuota, 4, "lf3lrcyypspshuxv"),
        (Kind::TemplateInstance, 2, "w6lv2iv76i6hv5ma"),
        (Kind::Bundle, 2, "redvug23qox6cmrm"),
        (Kind::Account, 1, "ghcjbijwuliiifgv"),
        (Kind::Template, 1, "v7t6bdtu62tftdse"),
    ];
    let found = expected.map(|(source, ..)| {
        let keys = plane.deliveries(source);
        let stored: Vec<_> = keys.iter().map(|key| (key.name(), &plane.get(key)["spec"])).collect();
        (source, keys.len(), names::long_hash(&[&json!(stored).to_string()]))
    });
    assert_eq!(found, expected.map(|(source, count, hash)| (source, count, hash.to_owned())));
}
