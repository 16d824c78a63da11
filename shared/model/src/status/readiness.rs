//! The outcome of a reconcile, before it is merged into an object's conditions.

use super::{explanation::Explanation, reason::Reason};

pub(super) const READY: &str = "Ready";
pub(super) const RECONCILING: &str = "Reconciling";
pub(super) const STALLED: &str = "Stalled";
/// The condition whose message is only the remedy, without the cause. It is present only while there is a remedy.
pub(super) const ACTION_REQUIRED: &str = "ActionRequired";
/// Longer messages are truncated. They may quote a driver or a server, whose output has no bound.
const LONGEST_MESSAGE: usize = 2000;

/// The outcome of one reconcile: a phase, and the reason and message for its conditions.
#[derive(Clone, Debug, PartialEq)]
pub struct Readiness {
    pub(super) phase: &'static str,
    /// The status of the `Ready` condition; `None` for `Unknown`.
    pub(super) ready: Option<bool>,
    /// The type of the kstatus condition that is true, `Reconciling` or `Stalled`; `None` if neither is.
    pub(super) abnormal: Option<&'static str>,
    pub(super) reason: Reason,
    /// The cause, followed by the remedy.
    pub(super) message: String,
    pub(super) remedy: Option<String>,
    /// One further condition: its type, whether it holds, its reason and its message.
    pub(super) other: Option<Box<(&'static str, bool, Reason, String)>>,
}

impl Readiness {
    fn new(phase: &'static str, abnormal: Option<&'static str>, reason: Reason, explanation: Explanation) -> Self {
        let truncate = |text: &str| text.chars().take(LONGEST_MESSAGE).collect();
        let (message, remedy) = (truncate(&explanation.to_string()), explanation.remedy().map(truncate));
        Self { phase, ready: Some(abnormal.is_none()), abnormal, reason, message, remedy, other: None }
    }

    /// Sets `Ready`: the object is as its spec asks.
    pub fn ready(phase: &'static str, reason: impl Into<Reason>, message: impl Into<Explanation>) -> Self {
        Self::new(phase, None, reason.into(), message.into())
    }

    /// Sets `Reconciling`: work is under way, and needs no help.
    pub fn reconciling(phase: &'static str, reason: impl Into<Reason>, message: impl Into<Explanation>) -> Self {
        Self::new(phase, Some(RECONCILING), reason.into(), message.into())
    }

    /// Sets `Stalled`: someone has to act, and the message says how.
    pub fn stalled(phase: &'static str, reason: impl Into<Reason>, message: impl Into<Explanation>) -> Self {
        Self::new(phase, Some(STALLED), reason.into(), message.into())
    }

    /// Keeps `Ready` true, for an object that still works although its latest change has not taken effect.
    pub fn still_ready(self) -> Self {
        Self { ready: Some(true), ..self }
    }

    /// Sets `Ready` to `Unknown`, for an object whose state no controller is observing.
    pub fn unknown(self) -> Self {
        Self { ready: None, ..self }
    }

    /// Also sets one condition of another type. It stays in the status until it is set again.
    pub fn with_condition(mut self, condition_type: &'static str, holds: bool, reason: Reason, message: &str) -> Self {
        self.other = Some((condition_type, holds, reason, message.chars().take(LONGEST_MESSAGE).collect()).into());
        self
    }

    /// The same conditions under another phase.
    pub fn in_phase(self, phase: &'static str) -> Self {
        Self { phase, ..self }
    }

    /// The phase.
    pub fn phase(&self) -> &'static str {
        self.phase
    }

    /// The machine-readable reason.
    pub fn reason(&self) -> &str {
        self.reason.as_str()
    }

    /// Whether work is under way that needs no help.
    pub fn is_reconciling(&self) -> bool {
        self.abnormal == Some(RECONCILING)
    }

    /// The cause and the remedy.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The message, as its cause and its remedy.
    pub fn explanation(&self) -> Explanation {
        Explanation::from_stored(&self.message, self.remedy.as_deref())
    }
}
