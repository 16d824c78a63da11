//! How an object of any kind is doing.

use berth_model::{Any, Key, Kind, Object, Spec, Time, kinds::*, well_known};
use serde::Serialize;

use super::fleet::Fleet;

/// Sorts the worst first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    /// Someone has to act.
    Stuck,
    /// Work is under way, or nothing has been reported yet.
    Waiting,
    /// It cannot be told from here.
    Unknown,
    #[default]
    Fine,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Standing {
    pub health: Health,
    pub phase: String,
    pub reason: String,
    pub message: String,
    /// When its readiness last changed.
    #[serde(skip)]
    pub since: Option<Time>,
}

impl Standing {
    pub fn new(health: Health, phase: &str, message: impl Into<String>) -> Self {
        Self { health, phase: phase.into(), message: message.into(), ..Self::default() }
    }

    pub fn of(object: &Any) -> Self {
        let mut standing = match object {
            Any::ClusterRequest(object) => reported(object),
            Any::AccessRequest(object) => reported(object),
            Any::Cluster(object) => reported(object),
            Any::ProviderConfig(object) => reported(object),
            Any::Access(object) => reported(object),
            Any::AccessPolicy(object) => reported(object),
            Any::AccessApproval(object) => reported(object),
            Any::Account(object) => reported(object),
            Any::AccountQuota(object) => reported(object),
            Any::TemplateInstance(object) => reported(object),
            Any::Bundle(object) => reported(object),
            Any::Delivery(object) => reported(object),
            Any::Namespace(object) if object.is_space() => reported(object),
            Any::SchedulerConfig(object) if object.key == SchedulerConfigSpec::key() => reported(object),
            Any::SchedulerConfig(_) => Self::new(Health::Stuck, "Unused", "only the one named default counts"),
            Any::Plane(plane) if plane.spec.synced => Self::new(Health::Fine, "Synced", ""),
            Any::Plane(plane) => Self::new(Health::Stuck, "Not synced", &*plane.spec.message),
            _ => Self::default(),
        };
        if object.meta().is_deleting() {
            (standing.health, standing.phase) = (standing.health.min(Health::Waiting), "Terminating".into());
        }
        standing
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

fn reported<S: Spec>(object: &Object<S>) -> Standing {
    let status = &object.status;
    // A foreign provider may give only a phase.
    let is_ready = status.is_ready()
        || status.readiness().is_none() && [phase::GRANTED, cluster_phase::READY].contains(&&*status.phase);
    let is_working = status.conditions.iter().any(|condition| condition.aspect == "Reconciling");
    Standing {
        health: match () {
            () if status.is_stalled() => Health::Stuck,
            () if is_ready && !is_working && object.is_observed() => Health::Fine,
            () => Health::Waiting,
        },
        phase: status.phase.clone(),
        reason: status.reason().into(),
        message: status.message().into(),
        since: status.readiness().map(|ready| ready.last_transition_time),
    }
}

impl Fleet {
    /// Also for a worker, which no plane stores.
    pub fn standing(&self, key: &Key) -> Standing {
        if key.kind() != Kind::Worker {
            return self.graph.get(key).map_or_else(|| Standing::new(Health::Stuck, "Missing", ""), Standing::of);
        }
        let is_heard = self.roll.values().any(|replicas| replicas.keys().any(|id| **id == *key.name()));
        let group = || self.graph.referrers(key).first()?.meta().label(well_known::PROVIDER);
        match is_heard.then_some(true).or_else(|| self.is_alive(group()?, key.name())) {
            Some(true) => Standing::new(Health::Fine, "Alive", ""),
            Some(false) => Standing::new(Health::Stuck, "Silent", "it sends no heartbeats"),
            None => Standing::new(Health::Unknown, "", "known by its claims"),
        }
    }
}
