//! The status that every kind shares, and the one place where outcomes become conditions.

use chrono::SubsecRound;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Time;

const READY: &str = "Ready";
const RECONCILING: &str = "Reconciling";
const STALLED: &str = "Stalled";
/// Messages may quote a driver or a server, whose output has no bound.
const LONGEST_MESSAGE: usize = 2000;

/// What Berth has observed of an object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status<Detail> {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// The state in a word.
    pub phase: String,
    /// Ready is always present; Reconciling and Stalled only while they are true.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The fields of this kind alone.
    #[serde(flatten)]
    pub detail: Detail,
}

/// One aspect of an object's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect.
    #[serde(rename = "type")]
    #[schemars(length(max = 316))]
    pub aspect: String,
    /// Whether it holds.
    #[schemars(extend("enum" = ["True", "False", "Unknown"]))]
    pub status: String,
    /// The cause, for programs.
    #[schemars(length(min = 1, max = 1024))]
    pub reason: String,
    /// The cause and the remedy, for people.
    #[schemars(length(max = 32768))]
    pub message: String,
    /// When the status last changed.
    pub last_transition_time: Time,
    /// The generation that this condition describes.
    pub observed_generation: Option<i64>,
}

/// The outcome of one look at an object.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    phase: &'static str,
    ready: bool,
    /// `Reconciling` or `Stalled`, while one is true.
    abnormal: Option<&'static str>,
    reason: String,
    message: String,
}

impl Verdict {
    fn new(phase: &'static str, abnormal: Option<&'static str>, reason: &str, message: String) -> Self {
        let message = message.chars().take(LONGEST_MESSAGE).collect();
        Self { phase, ready: abnormal.is_none(), abnormal, reason: reason.into(), message }
    }

    /// The object is as it should be.
    pub fn ready(phase: &'static str, reason: &str, message: impl Into<String>) -> Self {
        Self::new(phase, None, reason, message.into())
    }

    /// Work is under way, and needs no help.
    pub fn working(phase: &'static str, reason: &str, message: impl Into<String>) -> Self {
        Self::new(phase, Some(RECONCILING), reason, message.into())
    }

    /// Someone has to act. The message says how.
    pub fn stalled(phase: &'static str, reason: &str, message: impl Into<String>) -> Self {
        Self::new(phase, Some(STALLED), reason, message.into())
    }

    /// The object still serves, although its latest change is not in force.
    pub fn still_ready(self) -> Self {
        Self { ready: true, ..self }
    }

    /// The same verdict under another phase.
    pub fn in_phase(self, phase: &'static str) -> Self {
        Self { phase, ..self }
    }

    /// The phase.
    pub fn phase(&self) -> &'static str {
        self.phase
    }

    /// The cause, for programs.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// Whether work is under way that needs no help.
    pub fn is_working(&self) -> bool {
        self.abnormal == Some(RECONCILING)
    }

    /// The cause and the remedy.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl<Detail> Status<Detail> {
    /// The `Ready` condition, whether true or not.
    pub fn readiness(&self) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.aspect == READY)
    }

    /// Whether `Ready` is true.
    pub fn is_ready(&self) -> bool {
        self.holds(READY)
    }

    /// Whether `Stalled` is true.
    pub fn is_stalled(&self) -> bool {
        self.holds(STALLED)
    }

    /// The reason of the `Ready` condition.
    pub fn reason(&self) -> &str {
        self.readiness().map_or("", |condition| &condition.reason)
    }

    /// The message of the `Ready` condition.
    pub fn message(&self) -> &str {
        self.readiness().map_or("", |condition| &condition.message)
    }

    fn holds(&self, aspect: &str) -> bool {
        self.conditions.iter().any(|condition| condition.aspect == aspect && condition.status == "True")
    }

    /// The status after a verdict. Other writers' conditions stay, and unchanged ones keep their time.
    pub(crate) fn after(&self, verdict: &Verdict, detail: Detail, generation: i64, now: Time) -> Self {
        let mut conditions = self.conditions.clone();
        conditions
            .retain(|old| ![RECONCILING, STALLED].contains(&&*old.aspect) || verdict.abnormal == Some(&old.aspect));
        for (aspect, holds) in [(READY, verdict.ready)].into_iter().chain(verdict.abnormal.map(|aspect| (aspect, true)))
        {
            let mut new = Condition {
                aspect: aspect.into(),
                status: if holds { "True" } else { "False" }.into(),
                reason: verdict.reason.clone(),
                message: verdict.message.clone(),
                last_transition_time: now.trunc_subsecs(0),
                observed_generation: Some(generation),
            };
            match conditions.iter_mut().find(|old| old.aspect == aspect) {
                Some(old) => {
                    if old.status == new.status {
                        new.last_transition_time = old.last_transition_time;
                    }
                    *old = new;
                }
                None => conditions.push(new),
            }
        }
        Self { observed_generation: generation, phase: verdict.phase.into(), conditions, detail }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_verdict_changes_nothing_and_foreign_conditions_stay() {
        let at = |seconds| Time::from_timestamp(seconds, 0).unwrap();
        let stalled = Verdict::stalled("Pending", "Why", "fix it");
        let mut first = Status::default().after(&stalled, (), 1, at(1));
        first.conditions.insert(1, Condition { aspect: "Theirs".into(), ..first.conditions[0].clone() });
        assert!(first.is_stalled() && !first.is_ready());
        assert_eq!(first.after(&stalled, (), 1, at(2)), first);

        let second = first.after(&Verdict::ready("Granted", "Done", ""), (), 1, at(3));
        let seen: Vec<_> = second.conditions.iter().map(|c| (&*c.aspect, c.last_transition_time)).collect();
        assert_eq!(seen, [("Ready", at(3)), ("Theirs", at(1))]);
    }
}
