//! Decides whether an object is healthy, by the rules of kstatus. It does no I/O. It reads untyped JSON, because the
//! objects can be of any kind.

use berth_kube::ObjectExt;
use serde_json::Value;

/// Why an object is not what kstatus calls Current.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Problem {
    InProgress(String),
    Failed(String),
}

pub(super) fn condition<'a>(object: &'a Value, aspect: &str) -> &'a Value {
    let mut all = object["status"]["conditions"].as_array().into_iter().flatten();
    all.find(|condition| condition["type"] == aspect).unwrap_or(&Value::Null)
}

fn message(condition: &Value) -> String {
    ["message", "reason", "type"]
        .iter()
        .find_map(|field| condition[field].as_str().filter(|text| !text.is_empty()))
        .unwrap_or_default()
        .into()
}

fn expect(holds: bool, otherwise: &str) -> Result<(), Problem> {
    holds.then_some(()).ok_or_else(|| Problem::InProgress(otherwise.into()))
}

fn fail_if(has_failed: bool, condition: &Value) -> Result<(), Problem> {
    if has_failed { Err(Problem::Failed(message(condition))) } else { Ok(()) }
}

/// Succeeds if each of these counters in the status has reached `wanted`.
fn reached(status: &Value, wanted: i64, counters: &[&str]) -> Result<(), Problem> {
    counters.iter().try_for_each(|counter| {
        let count = status[counter].as_i64().unwrap_or_default();
        expect(count >= wanted, &format!("{counter} is {count} of {wanted}"))
    })
}

pub(super) fn check(object: &Value) -> Result<(), Problem> {
    let (spec, status, of) = (&object["spec"], &object["status"], |aspect| condition(object, aspect));
    let (observed, wanted) = (&status["observedGeneration"], spec["replicas"].as_i64().unwrap_or(1));
    expect(!object.is_deleting(), "it is being deleted")?;
    expect(
        observed.is_null() || *observed == object["metadata"]["generation"],
        "its controller has not seen the change",
    )?;
    expect(of("Reconciling")["status"] != "True", &message(of("Reconciling")))?;
    fail_if(of("Stalled")["status"] == "True", of("Stalled"))?;
    let no_surplus = || expect(status["replicas"].as_i64().unwrap_or_default() <= wanted, "old pods are still there");
    match (object["apiVersion"].as_str().unwrap_or_default(), object.kind()) {
        ("apps/v1", "Deployment") => {
            fail_if(of("Progressing")["reason"] == "ProgressDeadlineExceeded", of("Progressing"))?;
            reached(status, wanted, &["updatedReplicas", "readyReplicas", "availableReplicas"]).and(no_surplus())?;
            let has_finished =
                of("Progressing")["reason"] == "NewReplicaSetAvailable" || spec["progressDeadlineSeconds"] == i32::MAX;
            expect(has_finished && of("Available")["status"] == "True", "it is not available")
        }
        ("apps/v1", "StatefulSet") if spec["updateStrategy"]["type"] == "OnDelete" => Ok(()),
        ("apps/v1", "StatefulSet") => {
            reached(status, wanted, &["replicas", "readyReplicas"]).and(no_surplus())?;
            match spec["updateStrategy"]["rollingUpdate"]["partition"].as_i64() {
                Some(partition) => reached(status, wanted - partition, &["updatedReplicas"]),
                None => expect(status["currentRevision"] == status["updateRevision"], "its pods are being replaced"),
            }
        }
        ("apps/v1", "DaemonSet") => {
            expect(!observed.is_null(), "its controller has not seen it")?;
            reached(
                status,
                status["desiredNumberScheduled"].as_i64().unwrap_or_default(),
                &["currentNumberScheduled", "updatedNumberScheduled", "numberAvailable", "numberReady"],
            )
        }
        ("apps/v1", "ReplicaSet") => {
            reached(status, wanted, &["fullyLabeledReplicas", "availableReplicas", "readyReplicas"]).and(no_surplus())
        }
        ("v1", "Pod") => {
            let mut waiting = status["containerStatuses"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|container| &container["state"]["waiting"]);
            waiting.try_for_each(|state| fail_if(state["reason"] == "CrashLoopBackOff", state))?;
            expect(
                status["phase"] == "Succeeded" || status["phase"] == "Failed" || of("Ready")["status"] == "True",
                "it is not ready",
            )
        }
        ("v1", "PersistentVolumeClaim") => expect(status["phase"] == "Bound", "it is not bound"),
        ("batch/v1", "Job") => fail_if(of("Failed")["status"] == "True", of("Failed"))
            .and(expect(!status["startTime"].is_null(), "it has not started")),
        ("apiextensions.k8s.io/v1", "CustomResourceDefinition") => {
            fail_if(of("NamesAccepted")["status"] == "False", of("NamesAccepted"))?;
            expect(of("Established")["status"] == "True", "it is not established")
        }
        _ => expect(of("Ready").is_null() || of("Ready")["status"] == "True", &message(of("Ready"))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_deployment_whose_old_pod_still_serves_is_not_healthy() {
        let conditions = json!([{"type": "Available", "status": "True"}, {"type": "Progressing", "reason": "NewReplicaSetAvailable"}]);
        let status = json!({"observedGeneration": 2, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1, "conditions": conditions});
        let with = |pointer: &str, value: Value| {
            let mut deployment =
                json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"generation": 2}, "status": status});
            *deployment.pointer_mut(pointer).unwrap() = value;
            check(&deployment)
        };
        assert_eq!(with("/status/replicas", json!(1)), Ok(()));
        assert!(matches!(with("/status/replicas", json!(2)), Err(Problem::InProgress(_))));
        assert!(matches!(with("/metadata/generation", json!(3)), Err(Problem::InProgress(_))));
        assert!(matches!(
            with("/status/conditions/1/reason", json!("ProgressDeadlineExceeded")),
            Err(Problem::Failed(_))
        ));
    }
}
