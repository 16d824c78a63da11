//! Add-ons as they are shipped, and changes to a fleet that is in use.

mod charts;
mod faults;
mod fleet;
mod rollout;
mod shipped;

use berth_tests::*;

/// An installation with one cluster, which has a simulated node.
async fn simulated() -> (Berth, Plane, Plane) {
    let (berth, plane) = Berth::up("").await;
    plane.simulated_purpose("sim").await;
    let cluster = berth.request("mine --purpose sim").await;
    (berth, plane, cluster)
}

fn job(name: &str, image: &str) -> Value {
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": pod}})
}

async fn await_healthy(plane: &Plane, bundle: &str) -> Value {
    let is_healthy = |bundle: &Value| {
        condition(bundle, "Healthy")["status"] == "True"
            && bundle["status"]["observedGeneration"] == bundle["metadata"]["generation"]
    };
    plane.wait(Kind::Bundle, bundle, is_healthy).await
}

/// Whether any file of the bus, or any log, holds this text.
fn has_leaked(berth: &Berth, text: &str) -> bool {
    let files = walk(&berth.folder.join("nats")).into_iter().chain(walk(&berth.folder.join("logs")));
    files.filter_map(|file| std::fs::read(file).ok()).any(|bytes| String::from_utf8_lossy(&bytes).contains(text))
}
