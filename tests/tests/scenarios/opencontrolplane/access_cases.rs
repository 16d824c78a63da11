//! OpenControlPlane's own AccessRequest cases. Their provider `asdf` does not run.

use std::path::PathBuf;

use berth_tests::*;

use super::files::{outside, read};

const KINDS: [Kind; 4] = [Kind::AccessRequest, Kind::ClusterRequest, Kind::Cluster, Kind::ClusterProfile];

/// Empties the plane, and loads one case's folder. Its files are out of date, so they are converted to the current
/// schema.
async fn load(berth: &Berth, plane: &Plane, folder: PathBuf) {
    berth.kill("watcher-platform").await;
    for kind in KINDS {
        for object in plane.list(kind).await {
            plane.delete(kind, &name_of(&object["metadata"])).await;
        }
    }
    for file in berth_host::files::entries(&folder) {
        let status =
            berth_model::manifest::documents(&std::fs::read(&file).unwrap()).unwrap()[0].get("status").cloned();
        let mut object = read(file);
        let (kind, spec) = (Kind::named(text(&object["kind"])).unwrap(), object["spec"].as_object_mut().unwrap());
        spec.remove("environment");
        if let Some(permissions) = spec.remove("permissions") {
            spec.insert("token".into(), json!({"permissions": permissions}));
        }
        let stored = plane
            .apply(if kind == Kind::ClusterRequest {
                annotated(object, "openmcp.cloud/operation", "ignore")
            } else {
                object
            })
            .await;
        if let Some(mut status) = status {
            status["observedGeneration"] = stored["metadata"]["generation"].clone();
            plane.patch(kind, &name_of(&stored["metadata"]), json!({"status": status})).await;
        }
    }
    berth.ok("up").await;
}

/// The provider label, the profile label and the clusterRef.
fn routing(request: &Value) -> [String; 3] {
    let label = |name: &str| text(&request["metadata"]["labels"][format!("clusters.openmcp.cloud/{name}")]).to_owned();
    [label("provider"), label("profile"), name_of(&request["spec"]["clusterRef"])]
}

#[tokio::test]
async fn every_access_request_case_of_theirs_passes() {
    let Some(outside) = outside() else { return };
    let (berth, plane) = Berth::up("--workers 0").await;
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    plane
        .apply_all([
            core("Namespace", "foo"),
            core("Namespace", "bar"),
            object(Kind::AccessPolicy, "bar", json!({"namespaces": ["bar"], "permissions": [{"rules": rules}]})),
        ])
        .await;
    let case = async |name: &str| load(&berth, &plane, outside.join("accessrequest").join(name)).await;
    let pending =
        async |name: &str| routing(&plane.phase(Kind::AccessRequest, &format!("bar/{name}"), "Pending").await);
    let labelled = ["asdf", "default", "foo/my-cluster"];

    case("test-01").await;
    assert_eq!([pending("mc-access").await, pending("mcr-access").await], [labelled; 2]);
    case("test-02").await;
    assert_eq!(pending("mcr-access").await, ["", "", "/"]);
    case("test-03").await;
    assert_eq!([pending("mc-access").await, pending("mcr-access").await], [["", "", "foo/my-cluster"], ["", "", "/"]]);
    case("test-04").await;
    assert_eq!([pending("mc-access-provider").await, pending("mc-access-profile").await], [labelled; 2]);

    // Berth is stricter here: the phase stays empty, because `Pending` would tell the wrongly labelled provider to act.
    case("test-05").await;
    for (name, expected) in
        [("bar/mcr-access-provider", ["wrong", "", "/"]), ("bar/mcr-access-profile", ["", "wrong", "/"])]
    {
        let held = plane.await_message(Kind::AccessRequest, name, "Remove the label").await;
        assert!(routing(&held) == expected && held["status"]["phase"] == "", "{held}");
    }

    // Add a request that soon expires. Its deletion shows that the access-granter has processed the others too.
    case("test-06").await;
    let before = plane.list(Kind::AccessRequest).await;
    let mut brief = before.iter().find(|request| request["spec"]["ttl"] == "1h").unwrap().clone();
    (brief["metadata"]["name"], brief["spec"]["ttl"]) = (json!("brief"), json!("2s"));
    plane.apply(brief).await;
    plane.gone(Kind::AccessRequest, "bar/brief").await;
    assert_eq!(plane.list(Kind::AccessRequest).await, before);
    assert!(
        before
            .iter()
            .all(|request| request["metadata"]["generation"] == 1 && request["status"]["conditions"].is_null())
    );
    plane.patch(Kind::AccessRequest, "bar/mc-access-granted", json!({"spec": {"ttl": "5h"}})).await;
    assert_eq!(pending("mc-access-granted").await, labelled);

    // When no policy allows a request that was handed to a foreign provider, Berth deletes the request. Nothing else
    // makes that provider revoke the access.
    case("test-01").await;
    pending("mc-access").await;
    plane.delete(Kind::AccessPolicy, "bar").await;
    plane.gone(Kind::AccessRequest, "bar/mc-access").await;
}
