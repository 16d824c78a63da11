//! Reduces the status of an object of any kind to one form, in the manner of kstatus.

use berth_model::{Any, Key, Kind, Reason, Time, kinds::*, well_known};
use serde::Serialize;

use crate::{
    crds,
    fleet::{Fleet, is_listed},
};

/// Whether an object needs attention. The worst sorts first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    /// Someone has to act.
    Stuck,
    /// Work is under way, or nothing has been reported yet.
    Waiting,
    /// There is not enough information, as for a worker whose heartbeats cannot be read.
    Unknown,
    /// It has reached its desired state, or its kind has no status.
    #[default]
    Fine,
}

/// The summary of an object's status.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ObjectStatus {
    /// Computed from its conditions.
    pub health: Health,
    /// Its phase, or `Terminating` once it is being deleted.
    pub phase: String,
    /// The reason of its `Ready` condition.
    pub reason: String,
    /// The message of its `Ready` condition.
    pub message: String,
    /// The `lastTransitionTime` of its `Ready` condition.
    #[serde(skip)]
    pub since: Option<Time>,
}

impl ObjectStatus {
    /// A status for something that has no conditions.
    pub fn new(health: Health, phase: &str, message: impl Into<String>) -> Self {
        Self { health, phase: phase.into(), message: message.into(), ..Self::default() }
    }

    /// The status of an object of any kind.
    pub fn of(object: &Any) -> Self {
        let mut status = match object {
            Any::Plane(plane) if plane.spec.synced => Self::new(Health::Fine, "Synced", ""),
            Any::Plane(plane) => Self::new(Health::Stuck, "Not synced", &*plane.spec.message),
            Any::SchedulerConfig(config) if config.key != SchedulerConfigSpec::key() => {
                Self::new(Health::Stuck, "Unused", "only the one named default counts")
            }
            // No controller reports on these, so they must not look as if they were waiting for one.
            Any::Worker(_) => Self::default(),
            _ if !is_listed(object) || crds::lacks_status(object.key().kind()) => Self::default(),
            _ => from_conditions(object),
        };
        if object.meta().is_deleting() {
            (status.health, status.phase) = (status.health.min(Health::Waiting), "Terminating".into());
        }
        status
    }

    /// Whether its `Ready` condition gives this reason.
    pub fn has_reason(&self, reason: Reason) -> bool {
        self.reason == reason.as_str()
    }

    /// The phase and the message in one line.
    pub fn summary(&self) -> String {
        match (&*self.phase, &*self.message) {
            ("", "") if self.health == Health::Waiting => "no status yet".into(),
            (text, "") | ("", text) => text.into(),
            (phase, message) => format!("{phase}: {message}"),
        }
    }
}

fn from_conditions(object: &Any) -> ObjectStatus {
    let status = object.status();
    // A provider that is not Berth's may set a phase and no conditions.
    let is_ready = status.is_ready()
        || status.readiness().is_none() && [phase::GRANTED, cluster_phase::READY].contains(&&*status.phase);
    let is_up_to_date = status.observed_generation == object.meta().generation;
    let health = if status.is_stalled() {
        Health::Stuck
    } else if is_ready && is_up_to_date && !status.is_reconciling() {
        Health::Fine
    } else {
        Health::Waiting
    };
    ObjectStatus {
        health,
        phase: status.phase.clone(),
        reason: status.reason().into(),
        message: status.message().into(),
        since: status.readiness().map(|ready| ready.last_transition_time),
    }
}

impl Fleet {
    /// The status of whatever a key names: an object, a missing object, or a worker.
    pub fn status(&self, key: &Key) -> ObjectStatus {
        if key.kind() != Kind::Worker {
            let missing = || ObjectStatus::new(Health::Stuck, "Missing", "");
            return self.graph.get(key).map_or_else(missing, ObjectStatus::of);
        }
        let has_heartbeat = self.membership.values().any(|replicas| replicas.keys().any(|id| **id == *key.name()));
        // If a worker sends no heartbeats, its group is known only from the Clusters that it has claimed.
        let group = || self.graph.referrers(key).first()?.meta().label(well_known::PROVIDER);
        match has_heartbeat.then_some(true).or_else(|| self.is_alive(group()?, key.name())) {
            Some(true) => ObjectStatus::new(Health::Fine, "Alive", ""),
            Some(false) => ObjectStatus::new(Health::Stuck, "Silent", "it sends no heartbeats"),
            None => ObjectStatus::new(Health::Unknown, "", "known by its claims"),
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_bus::Role;
    use berth_model::DnsLabel;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{condition, fleet, key};

    fn status_of(metadata: Value, conditions: &[Value]) -> ObjectStatus {
        let status = json!({"observedGeneration": 0, "phase": "Granted", "conditions": conditions});
        let key = key("platform", Kind::ClusterRequest, "a");
        fleet([(key.clone(), json!({"metadata": metadata, "status": status}))]).status(&key)
    }

    #[test]
    fn health_follows_the_conditions() {
        let (ready, unready) = (condition("Ready", "True", "Done", ""), condition("Ready", "False", "Why", ""));
        let true_condition = |name| condition(name, "True", "Why", "");
        for (conditions, health) in [
            (vec![ready.clone()], Health::Fine),
            (vec![], Health::Fine),
            (vec![unready], Health::Waiting),
            (vec![ready.clone(), true_condition("Reconciling")], Health::Waiting),
            (vec![ready, true_condition("Stalled")], Health::Stuck),
        ] {
            assert_eq!(status_of(json!({}), &conditions).health, health, "{conditions:?}");
        }
    }

    #[test]
    fn an_outdated_or_terminating_object_is_not_fine() {
        let ready = [condition("Ready", "True", "Done", "assigned")];
        assert_eq!(status_of(json!({"generation": 2}), &ready).health, Health::Waiting);
        let deleted = status_of(json!({"deletionTimestamp": "2026-01-01T00:00:00Z"}), &ready);
        assert_eq!((deleted.health, &*deleted.summary()), (Health::Waiting, "Terminating: assigned"));
    }

    #[test]
    fn only_a_kind_with_a_status_waits_for_one() {
        for (kind, health) in [(Kind::Bundle, Health::Waiting), (Kind::ClusterProfile, Health::Fine)] {
            let key = key("platform", kind, "a");
            assert_eq!(fleet([(key.clone(), json!({}))]).status(&key).health, health, "{kind:?}");
        }
    }

    #[test]
    fn a_worker_is_silent_only_if_its_heartbeats_could_be_read() {
        let claim = json!({"labels": {well_known::PROVIDER: "default"}, "annotations": {well_known::WORKER: "w"}});
        let mut fleet = fleet([(key("platform", Kind::Cluster, "a"), json!({"metadata": claim}))]);
        let (worker, role) = (key("platform", Kind::Worker, "w"), Role::Provider(DnsLabel::fixed("default")));
        assert_eq!(fleet.status(&worker).health, Health::Unknown);
        fleet.membership.insert(role.clone(), [].into());
        assert_eq!(fleet.status(&worker).health, Health::Stuck);
        fleet.membership.insert(role, [(DnsLabel::fixed("w"), "host".into())].into());
        assert_eq!(fleet.status(&worker).health, Health::Fine);
    }
}
