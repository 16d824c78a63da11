//! Merges the audit log and the changes in objects' status into one timeline.

use std::{collections::HashMap, time::Duration};

use berth_model::{Key, Kind, Time, audit::Entry};
use chrono::Utc;
use serde::{Serialize, Serializer};

use crate::{
    fleet::{Fleet, is_listed},
    names::ObjectRef,
    select::{ResourceArg, ResourceType, Scope},
    source::Source,
    status::{Health, ObjectStatus},
};

/// How far each read of the audit log overlaps the previous one. Services set their entries' times themselves, so an
/// entry may arrive after a newer one, and would be missed without the overlap.
const OVERLAP: Duration = Duration::from_secs(10);

/// As in a Kubernetes Event.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum EventType {
    /// Anything that is not a warning.
    Normal,
    /// An object is stuck, or a request was denied.
    Warning,
}

/// A service's decision, or a change in an object's status.
#[derive(Serialize)]
pub struct Event {
    /// When it happened.
    pub time: Time,
    /// Whether it needs attention.
    #[serde(rename = "type")]
    pub event_type: EventType,
    /// What happened, in a word.
    pub reason: String,
    /// The object that it is about.
    #[serde(rename = "object", serialize_with = "as_object_ref")]
    pub key: Key,
    /// The details.
    pub message: String,
}

fn as_object_ref<S: Serializer>(key: &Key, serializer: S) -> Result<S::Ok, S::Error> {
    ObjectRef::from(key).serialize(serializer)
}

/// Which events to report.
pub struct Filter {
    /// Only these types; all if it is empty.
    pub types: Vec<EventType>,
    /// Only this namespace and plane.
    pub scope: Scope,
    /// Only this object, which need not exist any more.
    pub object: Option<ResourceArg>,
}

impl Filter {
    fn matches(&self, Event { key, event_type, .. }: &Event) -> bool {
        (self.types.is_empty() || self.types.contains(event_type))
            && self.scope.has_plane_of(key)
            && self.scope.has_namespace_of(key)
            && self.object.as_ref().is_none_or(|arg| {
                [ResourceType::All, ResourceType::Kind(key.kind())].contains(&arg.resource_type)
                    && arg.matches_name(key.namespace(), key.name())
            })
    }
}

/// Remembers what has been reported, so that each read gives only new events.
pub struct Timeline {
    /// Where the next read of the audit log starts.
    since: Time,
    is_first_read: bool,
    statuses: HashMap<Key, ObjectStatus>,
    /// The audit entries that were reported and that the next read will return again. The key is an entry's JSON, and
    /// the value is its time.
    reported: HashMap<String, Time>,
}

impl Timeline {
    /// Starts at a time in the past. Objects that are still stuck are reported even if they became so before it.
    pub fn since(since: Time) -> Self {
        Self { since, is_first_read: true, statuses: HashMap::new(), reported: HashMap::new() }
    }

    /// The events since the last call, oldest first. Only the first call can fail.
    pub async fn read(&mut self, source: &Source, fleet: &Fleet, filter: &Filter) -> anyhow::Result<Vec<Event>> {
        let now = Utc::now();
        let mut events = self.deletions(fleet, now);
        events.extend(self.status_changes(fleet, now));
        events.retain(|event| event.time >= self.since || event.event_type == EventType::Warning);
        match source.bus.read_audit(Some(self.since), |_| true).await {
            Ok(entries) => {
                for entry in entries {
                    if self.reported.insert(serde_json::to_string(&entry)?, entry.time).is_none() {
                        events.extend(from_audit(entry));
                    }
                }
                self.since = self.since.max(now - OVERLAP);
                self.reported.retain(|_, time| *time >= self.since);
            }
            Err(error) if self.is_first_read => return Err(error),
            // Keep watching while the bus is unreachable. Nothing is lost, because the next read starts from the same
            // time.
            Err(_) => {}
        }
        self.is_first_read = false;
        events.retain(|event| filter.matches(event));
        events.sort_by_key(|event| event.time);
        Ok(events)
    }

    fn deletions(&mut self, fleet: &Fleet, now: Time) -> Vec<Event> {
        let deleted = |(key, _)| Event {
            time: now,
            event_type: EventType::Normal,
            reason: "Deleted".into(),
            key,
            message: "it is gone".into(),
        };
        self.statuses.extract_if(|key, _| fleet.graph.get(key).is_none()).map(deleted).collect()
    }

    /// An event for each object whose phase or message differs from the last read's.
    fn status_changes(&mut self, fleet: &Fleet, now: Time) -> Vec<Event> {
        let mut events = Vec::new();
        for object in fleet.graph.objects().filter(|object| is_listed(object)) {
            let (key, status) = (object.key(), ObjectStatus::of(object));
            let old = self.statuses.insert(key.clone(), status.clone());
            let has_changed = old.is_none_or(|old| old.phase != status.phase || old.message != status.message);
            let is_stuck = status.health == Health::Stuck;
            // On the first read, the status was set at some earlier time, so date the event by its condition's
            // `lastTransitionTime`.
            let time = if self.is_first_read { status.since.or(is_stuck.then_some(now)) } else { Some(now) };
            if let Some(time) = time.filter(|_| has_changed && !status.phase.is_empty()) {
                let ObjectStatus { phase, reason, message, .. } = status;
                let event_type = if is_stuck { EventType::Warning } else { EventType::Normal };
                let reason = if reason.is_empty() { phase } else { reason };
                events.push(Event { time, event_type, reason, key: key.clone(), message });
            }
        }
        events
    }
}

fn from_audit(entry: Entry) -> Option<Event> {
    let kind = Kind::named(&entry.kind)?;
    // An Access has a generated name, so its events are reported under the AccessRequest that users know.
    let request = entry.request.filter(|_| kind == Kind::Access).and_then(|request| request.key(Kind::AccessRequest));
    let key = request.or_else(|| Key::new(&entry.plane.parse().ok()?, kind, &entry.namespace, &entry.name).ok())?;
    let mut letters = entry.action.chars();
    let reason = letters.next()?.to_uppercase().chain(letters).collect();
    let event_type = if entry.action == "denied" { EventType::Warning } else { EventType::Normal };
    Some(Event { time: entry.time, event_type, reason, key, message: format!("{}: {}", entry.actor, entry.cause) })
}
