//! The action that an event carries, and the result that answers it.

use serde::{Deserialize, Serialize};

pub(super) const ACTION_HEADER: &str = "Berth-Action";

/// What an event asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Create or update its objects.
    Apply,
    /// Delete them.
    Delete,
}

/// The result of one event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The event's `Nats-Msg-Id`, if it had one.
    pub id: Option<String>,
    /// Whether every object is stored or deleted. It does not mean that the objects are ready.
    pub ok: bool,
    /// Each object's own result; empty if the event was refused as a whole.
    pub objects: Vec<ObjectReport>,
    /// A summary, or why the event was refused as a whole.
    pub message: String,
}

/// The result for one object of an event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ObjectReport {
    /// Its kind.
    pub kind: String,
    /// Its namespace; empty if it is cluster-scoped.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Whether it is stored or deleted.
    pub ok: bool,
    /// What was done, or why not.
    pub message: String,
}

impl Report {
    /// Sums up the objects' results.
    pub fn of(objects: Vec<ObjectReport>) -> Self {
        let refused = objects.iter().filter(|object| !object.ok).count();
        let message = match objects.iter().find(|object| !object.ok) {
            None => format!("{} of {0} done", objects.len()),
            Some(first) => format!(
                "{refused} of {} refused, first {} {}: {}",
                objects.len(),
                first.kind,
                first.name,
                first.message
            ),
        };
        Self { id: None, ok: refused == 0, objects, message }
    }

    /// The result of an event that was rejected before any of its objects was tried.
    pub fn refused(message: String) -> Self {
        Self { message, ..Self::default() }
    }
}
