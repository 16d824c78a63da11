//! Decides whether an object is healthy, by the rules of kstatus. It does no I/O.

use berth_model::json::{AnyCondition, ObjectExt};
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
    batch::v1::Job,
    core::v1::{PersistentVolumeClaim, Pod},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

/// Why an object is not what kstatus calls Current.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Problem {
    InProgress(String),
    Failed(String),
}

pub(super) fn check(object: &Value) -> Result<(), Problem> {
    /// The field is untyped, because some custom resources have a string there.
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Observed {
        observed_generation: Option<Value>,
    }
    let observed = object.status_as().ok().and_then(|status: Observed| status.observed_generation);
    let [reconciling, stalled, ready] = ["Reconciling", "Stalled", "Ready"].map(|name| object.condition(name));
    expect(!object.is_deleting(), "it is being deleted")?;
    expect(
        observed.is_none_or(|observed| observed == Value::from(object.generation())),
        "its controller has not seen the change",
    )?;
    expect(!reconciling.is_true(), message(reconciling))?;
    fail_if(stalled.is_true(), message(stalled))?;
    match (object.api_version(), object.kind()) {
        ("apps/v1", "Deployment") => {
            deployment(parse(object)?, object.condition("Progressing"), object.condition("Available"))
        }
        ("apps/v1", "StatefulSet") => stateful_set(parse(object)?),
        ("apps/v1", "DaemonSet") => daemon_set(parse(object)?),
        ("apps/v1", "ReplicaSet") => replica_set(parse(object)?),
        ("v1", "Pod") => pod(parse(object)?, ready),
        ("v1", "PersistentVolumeClaim") => {
            let status = parse::<PersistentVolumeClaim>(object)?.status.unwrap_or_default();
            expect(status.phase.as_deref() == Some("Bound"), "it is not bound")
        }
        ("batch/v1", "Job") => {
            let failed = object.condition("Failed");
            fail_if(failed.is_true(), message(failed))?;
            expect(parse::<Job>(object)?.status.is_some_and(|status| status.start_time.is_some()), "it has not started")
        }
        ("apiextensions.k8s.io/v1", "CustomResourceDefinition") => {
            let names = object.condition("NamesAccepted");
            fail_if(names.status == "False", message(names))?;
            expect(object.condition("Established").is_true(), "it is not established")
        }
        _ => expect(ready.r#type.is_empty() || ready.is_true(), message(ready)),
    }
}

fn deployment(deployment: Deployment, progressing: AnyCondition, available: AnyCondition) -> Result<(), Problem> {
    let (spec, status) = (deployment.spec.unwrap_or_default(), deployment.status.unwrap_or_default());
    let wanted = spec.replicas.unwrap_or(1);
    fail_if(progressing.reason == "ProgressDeadlineExceeded", message(progressing))?;
    reached("updatedReplicas", status.updated_replicas, wanted)?;
    reached("readyReplicas", status.ready_replicas, wanted)?;
    reached("availableReplicas", status.available_replicas, wanted)?;
    no_surplus(status.replicas.unwrap_or(0), wanted)?;
    // `i32::MAX` means no deadline, and then the controller sets no `Progressing` condition.
    let has_finished =
        progressing.reason == "NewReplicaSetAvailable" || spec.progress_deadline_seconds == Some(i32::MAX);
    expect(has_finished && available.is_true(), "it is not available")
}

fn stateful_set(set: StatefulSet) -> Result<(), Problem> {
    let (spec, status) = (set.spec.unwrap_or_default(), set.status.unwrap_or_default());
    let (wanted, strategy) = (spec.replicas.unwrap_or(1), spec.update_strategy.unwrap_or_default());
    if strategy.type_.as_deref() == Some("OnDelete") {
        return Ok(());
    }
    reached("replicas", status.replicas, wanted)?;
    reached("readyReplicas", status.ready_replicas, wanted)?;
    no_surplus(status.replicas, wanted)?;
    match strategy.rolling_update.and_then(|update| update.partition) {
        Some(partition) => reached("updatedReplicas", status.updated_replicas, wanted.saturating_sub(partition)),
        None => expect(status.current_revision == status.update_revision, "its pods are being replaced"),
    }
}

fn daemon_set(set: DaemonSet) -> Result<(), Problem> {
    let status = set.status.unwrap_or_default();
    let wanted = status.desired_number_scheduled;
    expect(status.observed_generation.is_some(), "its controller has not seen it")?;
    reached("currentNumberScheduled", status.current_number_scheduled, wanted)?;
    reached("updatedNumberScheduled", status.updated_number_scheduled, wanted)?;
    reached("numberAvailable", status.number_available, wanted)?;
    reached("numberReady", status.number_ready, wanted)
}

fn replica_set(set: ReplicaSet) -> Result<(), Problem> {
    let (wanted, status) = (set.spec.and_then(|spec| spec.replicas).unwrap_or(1), set.status.unwrap_or_default());
    reached("fullyLabeledReplicas", status.fully_labeled_replicas, wanted)?;
    reached("availableReplicas", status.available_replicas, wanted)?;
    reached("readyReplicas", status.ready_replicas, wanted)?;
    no_surplus(status.replicas, wanted)
}

fn pod(pod: Pod, ready: AnyCondition) -> Result<(), Problem> {
    const CRASH_LOOP: &str = "CrashLoopBackOff";
    let status = pod.status.unwrap_or_default();
    for waiting in status.container_statuses.into_iter().flatten().filter_map(|container| container.state?.waiting) {
        let message = waiting.message.as_deref().filter(|text| !text.is_empty()).unwrap_or(CRASH_LOOP);
        fail_if(waiting.reason.as_deref() == Some(CRASH_LOOP), message)?;
    }
    expect(matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) || ready.is_true(), "it is not ready")
}

fn parse<K: DeserializeOwned>(object: &Value) -> Result<K, Problem> {
    K::deserialize(object).map_err(|error| Problem::InProgress(format!("it does not parse: {error}")))
}

/// A condition's message, or else its reason, or else its type.
fn message<'a>(condition: AnyCondition<'a>) -> &'a str {
    [condition.message, condition.reason].into_iter().find(|text| !text.is_empty()).unwrap_or(condition.r#type)
}

fn expect(holds: bool, otherwise: &str) -> Result<(), Problem> {
    holds.then_some(()).ok_or_else(|| Problem::InProgress(otherwise.into()))
}

fn fail_if(has_failed: bool, message: &str) -> Result<(), Problem> {
    if has_failed { Err(Problem::Failed(message.into())) } else { Ok(()) }
}

/// Succeeds if a counter in the status has reached `wanted`.
fn reached(counter: &str, count: impl Into<Option<i32>>, wanted: i32) -> Result<(), Problem> {
    let count = count.into().unwrap_or(0);
    expect(count >= wanted, &format!("{counter} is {count} of {wanted}"))
}

fn no_surplus(replicas: i32, wanted: i32) -> Result<(), Problem> {
    expect(replicas <= wanted, "old pods are still there")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_is_judged_by_its_own_fields() {
        let waits = |why: &str| Err(Problem::InProgress(why.into()));
        let fails = |why: &str| Err(Problem::Failed(why.into()));
        let conditions =
            |name: &str, status: &str| json!({"conditions": [{"type": name, "status": status, "reason": "Why"}]});
        let partitioned = json!({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 1}}});
        let crashing = json!({"containerStatuses": [{"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]});
        let daemons = json!({"observedGeneration": 1, "desiredNumberScheduled": 1, "currentNumberScheduled": 1, "updatedNumberScheduled": 1, "numberAvailable": 1});
        let none = || json!({});
        let cases = [
            ("apps/v1 StatefulSet", json!({"updateStrategy": {"type": "OnDelete"}}), none(), Ok(())),
            (
                "apps/v1 StatefulSet",
                partitioned.clone(),
                json!({"replicas": 3, "readyReplicas": 3, "updatedReplicas": 2}),
                Ok(()),
            ),
            (
                "apps/v1 StatefulSet",
                partitioned,
                json!({"replicas": 3, "readyReplicas": 3}),
                waits("updatedReplicas is 0 of 2"),
            ),
            (
                "apps/v1 StatefulSet",
                none(),
                json!({"replicas": 1, "readyReplicas": 1, "updateRevision": "b"}),
                waits("its pods are being replaced"),
            ),
            ("apps/v1 DaemonSet", none(), none(), waits("its controller has not seen it")),
            ("apps/v1 DaemonSet", none(), daemons, waits("numberReady is 0 of 1")),
            ("apps/v1 ReplicaSet", json!({"replicas": 0}), json!({"replicas": 1}), waits("old pods are still there")),
            ("v1 Pod", none(), crashing, fails("CrashLoopBackOff")),
            ("v1 Pod", none(), json!({"phase": "Succeeded"}), Ok(())),
            ("v1 Pod", none(), conditions("Ready", "False"), waits("it is not ready")),
            ("v1 PersistentVolumeClaim", none(), json!({"phase": "Pending"}), waits("it is not bound")),
            ("batch/v1 Job", none(), conditions("Failed", "True"), fails("Why")),
            ("batch/v1 Job", none(), json!({"startTime": "2026-01-01T00:00:00Z"}), Ok(())),
            ("example.com/v1 Widget", none(), Value::Null, Ok(())),
            ("example.com/v1 Widget", none(), json!("any status at all"), Ok(())),
            ("example.com/v1 Widget", none(), conditions("Ready", "False"), waits("Why")),
            ("example.com/v1 Widget", none(), conditions("Stalled", "True"), fails("Why")),
        ];
        for (name, spec, status, expected) in cases {
            let (version, kind) = name.split_once(' ').unwrap();
            let object = json!({"apiVersion": version, "kind": kind, "metadata": {"generation": 1}, "spec": spec, "status": status});
            assert_eq!(check(&object), expected, "{object}");
        }
    }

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
