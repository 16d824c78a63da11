//! A provider that was written for OpenControlPlane serves Berth's requests.

use berth_tests::*;

/// One reconcile pass of a provider that knows only OpenControlPlane's contract. A write that conflicts is retried in
/// the next pass.
async fn foreign_provider(plane: &Plane) {
    const OWN: &str = "foreign.example/finalizer";
    for kind in [Kind::Cluster, Kind::AccessRequest] {
        for object in plane.list(kind).await {
            let (meta, status) = (&object["metadata"], &object["status"]);
            let path = Plane::path(kind, &name_of(meta));
            let (mut others, deleting) =
                (meta["finalizers"].as_array().cloned().unwrap_or_default(), !meta["deletionTimestamp"].is_null());
            let has_own = others.extract_if(.., |name| name == OWN).count() > 0;
            let labels =
                ["provider", "profile"].map(|label| &meta["labels"][format!("clusters.openmcp.cloud/{label}")]);
            let is_answered = status["phase"] == "Pending"
                || status["phase"] == "Granted" && status["observedGeneration"] == meta["generation"];
            let is_theirs = if kind == Kind::Cluster {
                object["spec"]["profile"] == "foreign"
            } else {
                labels == ["them", "foreign"] && is_answered && !object["spec"]["clusterRef"].is_null()
            };
            let version = &meta["resourceVersion"];
            let _ = match (is_theirs, deleting, has_own) {
                (true, true, true) if kind == Kind::AccessRequest || others.is_empty() => plane.api.merge(&path, &json!({"metadata": {"resourceVersion": version, "finalizers": others}})).await,
                (true, false, false) => plane.api.merge(&path, &json!({"metadata": {"resourceVersion": version, "finalizers": ([others, vec![json!(OWN)]].concat())}})).await,
                (true, false, true) => {
                    let phase = if kind == Kind::Cluster { "Ready" } else { "Granted" };
                    let condition = json!({"type": "Ready", "status": "True", "reason": "Theirs", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
                    let status = json!({"phase": phase, "observedGeneration": meta["generation"], "conditions": [condition], "secretRef": {"name": "theirs"}});
                    plane.api.merge(&path.join("status"), &json!({"metadata": {"resourceVersion": version}, "status": status})).await
                }
                _ => continue,
            };
        }
    }
}

#[tokio::test]
async fn a_foreign_provider_serves_a_request_from_grant_to_deletion() {
    let (_berth, plane) = Berth::shared("").await;
    let provider = async {
        loop {
            foreign_provider(&plane).await;
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    let test = async {
        plane
            .apply(object(
                Kind::ClusterProfile,
                "foreign",
                json!({"providerRef": {"name": "them"}, "providerConfigRef": {"name": "x"}, "supportedVersions": []}),
            ))
            .await;
        plane.purposes(json!({"foreign": purpose("foreign", "Exclusive", json!({}))})).await;
        let mut asked = annotated(request("a", "foreign"), "metadata.open-control-plane.io/team", "blue");
        asked["metadata"]["annotations"]["openmcp.cloud/operation"] = json!("reconcile");
        plane.apply(access("a", "a", "cluster-admin")).await;
        let name = plane.place(asked).await;
        let granted = plane.phase(Kind::AccessRequest, "a", "Granted").await;
        assert_eq!(
            (name_of(&granted["spec"]["clusterRef"]), &readiness(&granted)["reason"]),
            (name.clone(), &json!("Theirs"))
        );
        assert_eq!(annotation(&plane.get(Kind::ClusterRequest, "a").await.unwrap(), "openmcp.cloud/operation"), "");
        let cluster = plane.phase(Kind::Cluster, &name, "Ready").await;
        assert_eq!(
            (annotation(&cluster, "metadata.open-control-plane.io/team"), annotation(&cluster, "berth.dev/worker")),
            ("blue", "")
        );
        plane
            .patch(
                Kind::ClusterRequest,
                "a",
                json!({"metadata": {"labels": {"metadata.open-control-plane.io/later": "yes"}}}),
            )
            .await;
        plane
            .wait(Kind::Cluster, &name, |cluster| {
                cluster["metadata"]["labels"]["metadata.open-control-plane.io/later"] == "yes"
            })
            .await;

        // An edited request is granted again. Setting the provider's labels in advance does not bypass Berth's
        // authorization.
        plane.apply(access("a", "a", "view")).await;
        plane.phase(Kind::AccessRequest, "a", "Granted").await;
        plane.apply(core("Namespace", "other")).await;
        let mut sneaky = object(
            Kind::AccessRequest,
            "other/sneaky",
            json!({"clusterRef": granted["spec"]["clusterRef"], "token": {}}),
        );
        sneaky["metadata"]["labels"] = granted["metadata"]["labels"].clone();
        plane.apply(sneaky).await;
        assert!(plane.phase(Kind::AccessRequest, "other/sneaky", "Denied").await["metadata"]["finalizers"].is_null());
        assert!(plane.list(Kind::Access).await.is_empty());

        for kind in [Kind::AccessRequest, Kind::ClusterRequest] {
            plane.delete(kind, "a").await;
            plane.gone(kind, "a").await;
        }
        assert_eq!(plane.get(Kind::Cluster, &name).await, None);
    };
    tokio::select! { () = provider => {}, () = test => {} }
}
