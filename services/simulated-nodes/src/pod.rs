//! What a kubelet would report of a pod whose containers all start at once and never fail.
//!
//! A pod that is bound to a node goes to Running. If its `restartPolicy` is not `Always`, it then goes to Succeeded. A
//! deleted pod first gets a terminal phase, and is then removed. Each step is one write, and the watch event for that
//! write triggers the next step.

use k8s_openapi::{
    api::core::v1::{
        ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStatus, HostIP, Pod, PodCondition,
        PodIP, PodSpec, PodStatus,
    },
    apimachinery::pkg::apis::meta::v1::Time,
};

use crate::{
    address::PodAddresses,
    node::{NOTICE, SimulatedNode},
};

const ALWAYS: &str = "Always";
/// The exit code of a process that SIGTERM has ended.
const TERMINATED: i32 = 143;

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    Report(Box<PodStatus>),
    Remove,
}

/// The state of one container, or of all of a pod's main containers.
#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    Exited(i32),
}

/// The next step for a pod; `None` if its status is up to date, or it is not on one of these nodes.
pub(crate) fn plan(pod: &Pod, nodes: &[SimulatedNode], addresses: &mut PodAddresses, now: &Time) -> Option<Step> {
    let (spec, old) = (pod.spec.as_ref()?, pod.status.clone().unwrap_or_default());
    let node = nodes.iter().find(|node| spec.node_name.as_ref() == Some(&node.name))?;
    let is_deleting = pod.metadata.deletion_timestamp.is_some();
    let runs_to_completion = spec.restart_policy.as_deref().unwrap_or(ALWAYS) != ALWAYS;
    let state = match old.phase.as_deref() {
        // Remove a finished pod that is being deleted. If its grace period is already zero, the final delete has been
        // sent, and only finalizers keep the pod.
        Some("Succeeded" | "Failed") => {
            return (is_deleting && pod.metadata.deletion_grace_period_seconds != Some(0)).then_some(Step::Remove);
        }
        // A pod that runs to completion exits with an error if it is deleted first. Otherwise its Job would count it as
        // succeeded.
        _ if is_deleting => State::Exited(if runs_to_completion { TERMINATED } else { 0 }),
        Some("Running") if runs_to_completion => State::Exited(0),
        _ => State::Running,
    };

    let host_ip = node.address.to_string();
    let pod_ip = old.pod_ip.clone().unwrap_or_else(|| match spec.host_network {
        Some(true) => host_ip.clone(),
        _ => addresses.take().to_string(),
    });
    let started = old.start_time.as_ref().unwrap_or(now);
    let container = |name: &str, image: &Option<String>, state| {
        let id = format!("simulated://{}-{name}", pod.metadata.uid.as_deref().unwrap_or_default());
        container_status(name, image.as_deref().unwrap_or_default(), id, state, started, now)
    };
    let init = spec.init_containers.iter().flatten().map(|init| {
        let is_sidecar = init.restart_policy.as_deref() == Some(ALWAYS);
        let mut status = container(&init.name, &init.image, if is_sidecar { state } else { State::Exited(0) });
        if let Some(ended) = status.state.as_mut().and_then(|state| state.terminated.as_mut()).filter(|_| !is_sidecar) {
            // A kubelet reports a finished init container as ready.
            (ended.finished_at, status.ready) = (Some(started.clone()), true);
        }
        status
    });
    let main = spec.containers.iter().map(|main| container(&main.name, &main.image, state));
    let ephemeral = spec.ephemeral_containers.iter().flatten().map(|debug| container(&debug.name, &debug.image, state));
    let phase = match state {
        State::Running => "Running",
        State::Exited(0) => "Succeeded",
        State::Exited(_) => "Failed",
    };
    let new = PodStatus {
        phase: Some(phase.into()),
        message: Some(NOTICE.into()),
        conditions: Some(conditions(spec, old.conditions.clone().unwrap_or_default(), state, now)),
        start_time: Some(started.clone()),
        host_ips: Some(vec![HostIP { ip: host_ip.clone() }]),
        host_ip: Some(host_ip),
        pod_ips: Some(vec![PodIP { ip: pod_ip.clone() }]),
        pod_ip: Some(pod_ip),
        init_container_statuses: unless_empty(init),
        container_statuses: unless_empty(main),
        ephemeral_container_statuses: unless_empty(ephemeral),
        ..old.clone()
    };
    (new != old).then(|| Step::Report(new.into()))
}

/// Collects the statuses, or returns `None` if there are none. The API server omits an empty list, so a status with an
/// empty list would never equal the stored status.
fn unless_empty(statuses: impl Iterator<Item = ContainerStatus>) -> Option<Vec<ContainerStatus>> {
    Some(statuses.collect::<Vec<_>>()).filter(|statuses| !statuses.is_empty())
}

fn container_status(name: &str, image: &str, id: String, state: State, started: &Time, now: &Time) -> ContainerStatus {
    let (started_at, is_running) = (Some(started.clone()), state == State::Running);
    let state = match state {
        State::Running => {
            ContainerState { running: Some(ContainerStateRunning { started_at }), ..ContainerState::default() }
        }
        State::Exited(exit_code) => {
            let terminated = ContainerStateTerminated {
                exit_code,
                reason: Some(if exit_code == 0 { "Completed" } else { "Error" }.into()),
                started_at,
                finished_at: Some(now.clone()),
                ..ContainerStateTerminated::default()
            };
            ContainerState { terminated: Some(terminated), ..ContainerState::default() }
        }
    };
    ContainerStatus {
        name: name.into(),
        image: image.into(),
        container_id: Some(id),
        ready: is_running,
        started: Some(is_running),
        state: Some(state),
        ..ContainerStatus::default()
    }
}

/// Merges the conditions that a kubelet sets into the pod's existing conditions. A condition whose status has not
/// changed keeps its `lastTransitionTime`, which `minReadySeconds` depends on.
fn conditions(spec: &PodSpec, mut conditions: Vec<PodCondition>, state: State, now: &Time) -> Vec<PodCondition> {
    let holds = |type_: &str| conditions.iter().any(|condition| condition.type_ == type_ && condition.status == "True");
    let is_gated = spec.readiness_gates.iter().flatten().any(|gate| !holds(&gate.condition_type));
    let ended = match state {
        State::Running => None,
        State::Exited(0) => Some("PodCompleted"),
        State::Exited(_) => Some("PodFailed"),
    };
    // The kubelet's conditions, each with a reason if it is false.
    let own = [
        ("PodScheduled", None),
        ("PodReadyToStartContainers", ended),
        ("Initialized", None),
        ("ContainersReady", ended),
        ("Ready", ended.or(is_gated.then_some("ReadinessGatesNotReady"))),
    ];
    for (type_, reason) in own {
        let new = PodCondition {
            type_: type_.into(),
            status: if reason.is_none() { "True" } else { "False" }.into(),
            reason: reason.map(Into::into),
            last_transition_time: Some(now.clone()),
            ..PodCondition::default()
        };
        match conditions.iter_mut().find(|old| old.type_ == type_) {
            Some(old) if old.status == new.status => old.reason = new.reason,
            Some(old) => *old = new,
            None => conditions.push(new),
        }
    }
    conditions
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{at, parse};

    /// A bound pod with an init container, a sidecar and these further fields.
    fn pod(mut spec: Value) -> Pod {
        spec["nodeName"] = json!("simulated-1");
        spec["containers"] = json!([{"name": "main", "image": "app:1"}]);
        spec["initContainers"] = json!([{"name": "init"}, {"name": "sidecar", "restartPolicy": "Always"}]);
        parse(json!({"metadata": {"uid": "u"}, "spec": spec, "status": {"phase": "Pending", "qosClass": "BestEffort"}}))
    }

    /// Takes steps until none is left, each at a later time, and returns the phases that were reported.
    fn settle(pod: &mut Pod, from: i64) -> Vec<String> {
        let (nodes, mut addresses, mut steps) = ([SimulatedNode::new(1)], PodAddresses::after(&[]), vec![]);
        for second in from..from + 5 {
            match plan(pod, &nodes, &mut addresses, &at(second)) {
                Some(Step::Report(status)) => steps.extend(pod.status.insert(*status).phase.clone()),
                Some(Step::Remove) => {
                    pod.metadata.deletion_grace_period_seconds = Some(0);
                    steps.push("removed".into());
                }
                None => return steps,
            }
        }
        panic!("it never settles: {steps:?}")
    }

    fn condition(pod: &mut Pod, type_: &str) -> PodCondition {
        conditions_of(pod).iter().find(|condition| condition.type_ == type_).unwrap().clone()
    }

    fn conditions_of(pod: &mut Pod) -> &mut Vec<PodCondition> {
        pod.status.as_mut().unwrap().conditions.as_mut().unwrap()
    }

    /// The exit codes of the init container, the sidecar and the main container.
    fn exit_codes(pod: &Pod) -> Vec<Option<i32>> {
        let status = pod.status.clone().unwrap();
        let all = status.init_container_statuses.into_iter().chain(status.container_statuses).flatten();
        all.map(|container| container.state.unwrap().terminated.map(|ended| ended.exit_code)).collect()
    }

    #[test]
    fn a_server_keeps_running_with_its_sidecar_and_a_job_ends_with_it() {
        let mut server = pod(json!({}));
        assert_eq!(settle(&mut server, 0), ["Running"]);
        assert_eq!(exit_codes(&server), [Some(0), None, None]);
        assert_eq!(condition(&mut server, "Ready").status, "True");
        assert_eq!(server.status.unwrap().qos_class.unwrap(), "BestEffort");
        for policy in ["Never", "OnFailure"] {
            let mut job = pod(json!({"restartPolicy": policy}));
            assert_eq!(settle(&mut job, 0), ["Running", "Succeeded"]);
            assert_eq!(exit_codes(&job), [Some(0); 3]);
            assert_eq!(condition(&mut job, "Ready").status, "False");
        }
    }

    #[test]
    fn a_deleted_pod_ends_before_it_is_removed_once_and_an_interrupted_job_does_not_succeed() {
        for (policy, phase) in [("Always", "Succeeded"), ("Never", "Failed")] {
            let mut pod = pod(json!({"restartPolicy": policy}));
            (pod.metadata.deletion_timestamp, pod.metadata.deletion_grace_period_seconds) = (Some(at(0)), Some(30));
            assert_eq!(settle(&mut pod, 0), [phase, "removed"]);
        }
    }

    #[test]
    fn a_pod_on_no_node_or_on_another_is_left_alone() {
        for node in [None, Some("simulated-2".into())] {
            let mut pod = pod(json!({}));
            pod.spec.as_mut().unwrap().node_name = node;
            assert!(settle(&mut pod, 0).is_empty());
        }
    }

    #[test]
    fn a_readiness_gate_holds_a_pod_back_until_its_owner_opens_it() {
        let mut pod = pod(json!({"readinessGates": [{"conditionType": "example.com/gate"}]}));
        settle(&mut pod, 0);
        assert_eq!(condition(&mut pod, "Ready").status, "False");
        let gate = PodCondition { type_: "example.com/gate".into(), status: "True".into(), ..PodCondition::default() };
        conditions_of(&mut pod).push(gate);
        settle(&mut pod, 10);
        assert_eq!(condition(&mut pod, "Ready").status, "True");
    }

    #[test]
    fn a_later_change_keeps_the_address_and_the_time_of_readiness() {
        let mut pod = pod(json!({}));
        pod.status.as_mut().unwrap().pod_ip = Some("241.0.0.9".into());
        settle(&mut pod, 0);
        pod.spec.as_mut().unwrap().containers[0].image = Some("app:2".into());
        assert_eq!(settle(&mut pod, 10), ["Running"]);
        assert_eq!(condition(&mut pod, "Ready").last_transition_time, Some(at(0)));
        let status = pod.status.unwrap();
        assert_eq!((&*status.pod_ip.unwrap(), &*status.container_statuses.unwrap()[0].image), ("241.0.0.9", "app:2"));
    }

    #[test]
    fn a_pod_on_the_host_network_has_its_nodes_address() {
        let mut pod = pod(json!({"hostNetwork": true}));
        settle(&mut pod, 0);
        assert_eq!(pod.status.unwrap().pod_ip.unwrap(), "240.0.0.1");
    }
}
