//! Compares Berth's CRDs with OpenControlPlane's own.

use berth_model::{DnsLabel, crd};
use berth_tests::*;

use super::files::{outside, read};

/// The places where our schema could refuse or drop something that theirs accepts.
fn narrowings(theirs: &Value, ours: &Value, path: &str) -> Vec<String> {
    if ours.is_null() {
        return vec![format!("{path} is missing")];
    }
    let mut found = Vec::new();
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    for (keyword, own) in ours.as_object().unwrap() {
        let other = &theirs[keyword];
        let is_no_narrower = match &**keyword {
            "description" | "properties" | "items" => true,
            "required" => list(own).iter().all(|field| list(other).contains(field)),
            "enum" => !other.is_null() && list(other).iter().all(|value| list(own).contains(value)),
            // Only count the CEL rules here. The test below compares their behaviour on a real API server.
            "x-kubernetes-validations" => list(own).len() == list(other).len(),
            _ => own == other,
        };
        found.extend((!is_no_narrower).then(|| format!("{path}: {keyword} is {own}, and theirs is {other}")));
    }
    let keeps_unknown = "x-kubernetes-preserve-unknown-fields";
    found.extend((theirs[keeps_unknown] != ours[keeps_unknown]).then(|| format!("{path} drops fields")));
    for (name, field) in theirs["properties"].as_object().into_iter().flatten() {
        found.extend(narrowings(field, &ours["properties"][name], &format!("{path}.{name}")));
    }
    found.extend(
        theirs.get("items").into_iter().flat_map(|items| narrowings(items, &ours["items"], &format!("{path}[]"))),
    );
    found
}

#[tokio::test]
async fn our_schemas_accept_all_that_theirs_do() {
    let Some(outside) = outside() else { return };
    let (berth, ours) = Berth::up("--workers 0 --plane theirs").await;
    for service in ["watcher-platform", "watcher-theirs"] {
        berth.kill(service).await;
    }
    let (theirs, own_crds) = (berth.plane("theirs").await, crd::for_plane(&DnsLabel::platform()));
    let files = berth_host::files::entries(&outside.join("crds"));
    assert_eq!(files.len(), 4);
    for file in files {
        let crd = read(file);
        let own = &own_crds.iter().find(|own| own["metadata"]["name"] == crd["metadata"]["name"]).unwrap()["spec"];
        let (version, own_version) = (&crd["spec"]["versions"][0], &own["versions"][0]);
        assert_eq!(
            narrowings(
                &version["schema"]["openAPIV3Schema"],
                &own_version["schema"]["openAPIV3Schema"],
                text(&crd["metadata"]["name"])
            ),
            [""; 0]
        );
        assert_eq!(
            (&version["selectableFields"], &version["subresources"]),
            (&own_version["selectableFields"], &own_version["subresources"])
        );
        assert_eq!(crd["spec"]["names"].get("shortNames").unwrap_or(&json!([])), &own["names"]["shortNames"]);
        assert!(
            version["additionalPrinterColumns"]
                .as_array()
                .unwrap()
                .iter()
                .all(|column| own_version["additionalPrinterColumns"].as_array().unwrap().contains(column))
        );
        let path = Resource::CRDS.object("", text(&crd["metadata"]["name"]));
        theirs.api.delete(&path, json!({})).await.unwrap();
        until("ours is gone", async || theirs.api.get(&path).await.unwrap().is_none()).await;
        theirs.apply(crd).await;
        theirs.api.established(&path).await.unwrap();
    }

    // Each case is an object's first spec, and a series of patches with whether each must be accepted. Together they
    // make each validation rule both pass and fail.
    let (a, b) = (json!({"name": "a", "namespace": "n"}), json!({"name": "b", "namespace": "n"}));
    let oidc =
        |name: &str| json!({"name": name, "issuer": "https://issuer.example", "clientID": "c", "roleBindings": []});
    let status =
        |cluster: &Value| json!({"status": {"observedGeneration": 1, "phase": "anything", "cluster": cluster}});
    let spec = |spec: Value| json!({"spec": spec});
    let cases = [
        (
            Kind::ClusterRequest,
            Value::Null,
            vec![(status(&a), true), (status(&a), true), (status(&b), false), (status(&Value::Null), false)],
        ),
        (
            Kind::ClusterRequest,
            json!({"purpose": "p"}),
            vec![(spec(json!({"purpose": "q"})), false), (spec(json!({"waitForClusterDeletion": true})), false)],
        ),
        (
            Kind::Cluster,
            json!({"profile": "", "tenancy": "Shared"}),
            vec![
                (spec(json!({"tenancy": "Exclusive"})), true),
                (spec(json!({"profile": "q"})), false),
                (spec(json!({"purposes": []})), false),
            ],
        ),
        (
            Kind::AccessRequest,
            json!({"token": {}, "ttl": "soon"}),
            vec![
                (spec(json!({"clusterRef": a, "requestRef": a})), true),
                (spec(json!({"clusterRef": b})), false),
                (spec(json!({"requestRef": b})), false),
                (spec(json!({"clusterRef": null})), false),
                (spec(json!({"requestRef": null})), false),
                (spec(json!({"token": null})), false),
                (spec(json!({"oidc": oidc("a")})), false),
                (spec(json!({"token": null, "oidc": oidc("system")})), false),
                (spec(json!({"token": null, "oidc": oidc("a")})), true),
            ],
        ),
    ];
    for plane in [&theirs, &ours] {
        for (index, (kind, first, changes)) in cases.iter().enumerate() {
            let name = format!("case-{index}");
            eventually("it is created", async || {
                plane.api.create(&Resource::from(*kind).within("default"), &object(*kind, &name, first.clone())).await
            })
            .await;
            for (change, is_accepted) in changes {
                let path = if change.get("status").is_some() {
                    Plane::path(*kind, &name).join("status")
                } else {
                    Plane::path(*kind, &name)
                };
                assert_eq!(plane.api.merge(&path, change).await.is_ok(), *is_accepted, "{kind:?} {change}");
            }
        }
    }
}
