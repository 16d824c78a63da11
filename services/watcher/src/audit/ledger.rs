//! A watcher's in-memory state for audited writes: the open intents, and the audit entries that are not yet stored in
//! the log. An *intent* is a write-ahead record of a write to the plane. The *journal* is the message on the bus that
//! lists the open intents, so that the next leader can finish them.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use berth_bus::audit::RETENTION;
use berth_kube::ObjectExt;
use berth_model::{Key, Kind, audit::Record, well_known};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use super::intent::{INTENT_ANNOTATION, Intent};

/// The most bytes of intents in the journal, well below the bus' limit for a message. Intents that do not fit wait for
/// a later save.
const LARGEST_JOURNAL: usize = 4 << 20;
/// The maximum age and number of the entries in `LedgerState::recent`. An entry is normally archived well within these
/// limits.
const RECENT: (Duration, usize) = (Duration::from_secs(30), 5000);

#[derive(Default)]
pub(crate) struct Ledger {
    state: Mutex<LedgerState>,
    changed: watch::Sender<()>,
    /// Signalled only when the journal has been saved. In a burst hundreds of writes wait for that, and `changed` would
    /// wake them all whenever any write made progress.
    saved: watch::Sender<()>,
    objects: Mutex<HashMap<Key, Seen>>,
    /// Wakes the task that reads objects from the plane to resolve writes whose outcome is unknown.
    pub(super) resolve_now: Notify,
}

/// What the watcher last saw of an object when it listed or watched the plane.
#[derive(Clone, Copy, Default)]
pub(super) struct Seen {
    pub version: u64,
    pub has_intent_annotation: bool,
    /// Whether the object is an AccessRequest that Berth has passed to a third-party provider.
    pub is_handed_over: bool,
}

#[derive(Default)]
pub(crate) struct LedgerState {
    pub(super) open: Vec<OpenIntent>,
    /// The entries that wait to be stored, oldest first, each with its object's key. Further writes to that object,
    /// except revocations, wait until the entry is stored.
    pub(super) unstored: VecDeque<(Key, Record)>,
    /// Recently stored entries. They are kept so that they can be stored again if the bus loses them before they are
    /// archived.
    recent: VecDeque<(Instant, Key, Record)>,
    /// Whether this watcher is the leader, and has loaded the journal from the bus.
    pub is_loaded: bool,
    /// A random id for this watcher's current term as leader. It is saved in the journal, to show which watcher wrote
    /// the journal last.
    pub(super) term: String,
    /// The sequence number of the journal's message on the bus. The next save is conditional on it.
    pub(super) sequence: u64,
    /// Whether the journal on the bus may still list an intent that has been closed, and so must be saved again.
    pub(super) is_outdated: bool,
    /// Why the log could not be written at the last try.
    pub(super) error: String,
}

pub(super) struct OpenIntent {
    pub intent: Intent,
    pub stage: Stage,
    pub is_saved: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Stage {
    Running,
    /// The write's outcome is unknown, because it got no answer or an earlier leader sent it. The time, if any, is the
    /// start of the last check of the plane, which found that the write had not been applied yet.
    InDoubt(Option<Instant>),
    /// The entry with this identity waits to be stored.
    Recording(String),
}

/// The journal as it is stored on the bus, in one message.
#[derive(Serialize, Deserialize)]
pub(super) struct Journal<I> {
    pub term: String,
    pub intents: Vec<I>,
}

impl Ledger {
    fn state(&self) -> MutexGuard<'_, LedgerState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn objects(&self) -> MutexGuard<'_, HashMap<Key, Seen>> {
        self.objects.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn read<T>(&self, read: impl FnOnce(&LedgerState) -> T) -> T {
        read(&self.state())
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut LedgerState) -> T) -> T {
        let result = change(&mut self.state());
        self.changed.send_replace(());
        result
    }

    pub(super) async fn until(&self, holds: impl Fn(&LedgerState) -> bool) {
        let mut changed = self.changed.subscribe();
        while !self.read(&holds) {
            let _ = changed.changed().await;
        }
    }

    /// Records that the journal on the bus now has this sequence number, and holds the intents with these serials.
    pub(super) fn mark_saved(&self, sequence: u64, serials: &HashSet<String>) {
        self.change(|state| {
            // Intents may have been opened and closed during the save. If one that was saved is closed by now, the
            // journal is already outdated.
            let mut still_open = 0;
            for open in state.open.iter_mut().filter(|open| serials.contains(&open.intent.serial)) {
                (open.is_saved, still_open) = (true, still_open + 1);
            }
            (state.sequence, state.is_outdated) = (sequence, still_open < serials.len());
        });
        self.saved.send_replace(());
    }

    /// Waits until an open intent is in the journal on the bus.
    pub(super) async fn until_saved(&self, serial: &str) {
        let mut saved = self.saved.subscribe();
        while !self.read(|state| state.open.iter().any(|open| open.is_saved && open.intent.serial == serial)) {
            let _ = saved.changed().await;
        }
    }

    pub(super) fn seen(&self, key: &Key) -> Option<Seen> {
        self.objects().get(key).copied()
    }

    /// Records an object's new state. It is called before that state is published to the services.
    pub fn observe(&self, key: &Key, object: Option<&Value>) {
        let Some(object) = object else {
            self.objects().remove(key);
            return;
        };
        let seen = Seen {
            version: object.resource_version().and_then(|version| version.parse().ok()).unwrap_or_default(),
            has_intent_annotation: key.kind() == Kind::Access && object.annotation(INTENT_ANNOTATION).is_some(),
            is_handed_over: object.annotation(well_known::HANDED_OVER).is_some(),
        };
        self.objects().insert(key.clone(), seen);
    }

    /// Like [`Self::observe`], for an object from a full list. It also recovers a revocation's audit entry from the
    /// [`INTENT_ANNOTATION`], which may be the only record if an earlier watcher crashed before saving its journal. The
    /// annotation is trusted only on an Access, because users cannot write those.
    pub fn listed(&self, key: &Key, object: &Value) {
        self.observe(key, Some(object));
        let is_within_retention = |intent: &Intent| intent.record.entry.time + RETENTION > chrono::Utc::now();
        if key.kind() == Kind::Access
            && let Some(intent) = Intent::from_annotation(object).filter(is_within_retention)
        {
            self.change(|state| state.record(&intent, intent.record.clone()));
        }
    }
}

impl LedgerState {
    /// Called when this watcher stops being the leader. It forgets the writes whose outcome is unknown, and leaves them
    /// to the next leader. That leader may change the same objects, so this watcher could no longer infer the outcomes
    /// from those objects.
    pub fn end_term(&mut self) {
        self.is_loaded = false;
        self.open.retain(|open| matches!(open.stage, Stage::Recording(_)));
    }

    pub(super) fn find(&mut self, serial: &str) -> Option<&mut OpenIntent> {
        self.open.iter_mut().find(|open| open.intent.serial == serial)
    }

    /// Whether a new write, which has waited since `since`, may now change this object. An earlier write's outcome is
    /// inferred from the object, and the new write could hide it. So each earlier write that is unresolved must have
    /// been checked against the plane after `since`. The object's earlier audit entries must be stored too.
    pub(super) fn is_settled(&self, key: &Key, since: Instant) -> bool {
        let is_examined =
            |open: &OpenIntent| matches!(open.stage, Stage::InDoubt(Some(checked_at)) if checked_at >= since);
        self.is_loaded
            && self.open.iter().filter(|open| open.intent.key == *key).all(is_examined)
            && self.unstored.iter().all(|(unstored_key, _)| unstored_key != key)
    }

    /// Drops the intent of a write that was not made.
    pub(super) fn close(&mut self, serial: &str) {
        self.open.retain(|open| open.intent.serial != serial);
        self.is_outdated = true;
    }

    /// Queues a write's audit entry for storing. Its intent stays in the journal until the entry is stored.
    pub(super) fn record(&mut self, intent: &Intent, record: Record) {
        if let Some(open) = self.find(&intent.serial) {
            open.stage = Stage::Recording(record.identity());
        }
        self.open.retain(|open| !(matches!(open.stage, Stage::InDoubt(_)) && intent.rules_out(&open.intent)));
        self.is_outdated = true;
        self.unstored.push_back((intent.key.clone(), record));
    }

    /// Marks the oldest `count` queued entries as stored, and closes their intents.
    pub(super) fn stored(&mut self, count: usize) {
        for (key, record) in self.unstored.drain(..count) {
            let stage = Stage::Recording(record.identity());
            self.open.retain(|open| open.stage != stage);
            self.recent.push_back((Instant::now(), key, record));
        }
        self.is_outdated = true;
        self.recent.drain(..self.recent.len().saturating_sub(RECENT.1));
    }

    /// Merges the journal that was read from the bus into this state.
    pub(super) fn load(&mut self, sequence: u64, journal: Journal<Intent>) {
        if self.is_loaded && sequence < self.sequence {
            // The bus was deleted or rolled back, so its journal is out of date. Ignore the journal's intents, and
            // store the recent entries again, because the bus may have lost them.
            self.unstored.extend(self.recent.drain(..).map(|(_, key, record)| (key, record)));
        } else if !self.is_loaded || journal.term != self.term {
            let is_listed =
                |open: &OpenIntent| journal.intents.iter().any(|listed| listed.serial == open.intent.serial);
            self.open.retain(|open| !matches!(open.stage, Stage::InDoubt(_)) || !open.is_saved || is_listed(open));
            for intent in journal.intents {
                if self.find(&intent.serial).is_none() {
                    self.open.push(OpenIntent { intent, stage: Stage::InDoubt(None), is_saved: true });
                }
            }
        } else if sequence == self.sequence {
            self.recent.retain(|(stored, ..)| stored.elapsed() < RECENT.0);
            return;
        }
        (self.sequence, self.is_outdated, self.is_loaded) = (sequence, true, true);
    }

    /// Encodes the open intents as the journal's next message. Also returns the serials of the intents that fit into
    /// it.
    pub(super) fn journal(&self) -> serde_json::Result<(Vec<u8>, HashSet<String>)> {
        let (mut intents, mut serials, mut size) = (Vec::new(), HashSet::new(), 0);
        for OpenIntent { intent, .. } in &self.open {
            let json = serde_json::value::to_raw_value(intent)?;
            size += json.get().len();
            if size > LARGEST_JOURNAL {
                break;
            }
            intents.push(json);
            serials.insert(intent.serial.clone());
        }
        Ok((serde_json::to_vec(&Journal { term: self.term.clone(), intents })?, serials))
    }
}

#[cfg(test)]
mod tests {
    use berth_model::Op;

    use super::{
        super::intent::tests::{intent, version},
        *,
    };

    fn successor_of(state: &LedgerState) -> LedgerState {
        let mut successor = LedgerState { term: "next".into(), ..LedgerState::default() };
        successor.load(1, serde_json::from_slice(&state.journal().unwrap().0).unwrap());
        successor
    }

    #[test]
    fn an_intent_stays_in_the_journal_and_holds_its_object_until_its_entry_is_stored() {
        let (mut state, intent) = (LedgerState::default(), intent(Op::Delete(version(1))));
        let (key, before) = (&intent.key, Instant::now());
        assert!(!state.is_settled(key, before));
        state.load(0, Journal { term: String::new(), intents: vec![] });
        state.open.push(OpenIntent { intent: intent.clone(), stage: Stage::Running, is_saved: true });
        state.record(&intent, intent.made("uid"));
        let mut successor = successor_of(&state);
        assert!(!state.is_settled(key, before) && !successor.is_settled(key, before));

        successor.open[0].stage = Stage::InDoubt(Some(before));
        assert!(successor.is_settled(key, before) && !successor.is_settled(key, before + Duration::from_secs(1)));
        state.stored(1);
        assert!(state.is_settled(key, before) && successor_of(&state).open.is_empty());
    }

    #[test]
    fn a_deletion_that_succeeds_closes_the_earlier_one_in_doubt() {
        let (first, second) = (intent(Op::Delete(version(1))), intent(Op::Delete(version(2))));
        let mut state = LedgerState::default();
        state.load(1, Journal { term: "earlier".into(), intents: vec![first] });
        state.record(&second, second.made("uid"));
        assert_eq!((state.open.len(), state.unstored.len()), (0, 1));
    }

    #[test]
    fn a_bus_that_goes_back_gets_the_recent_entries_again_and_revives_no_intent() {
        let (mut state, intent) = (LedgerState::default(), intent(Op::Delete(version(1))));
        state.load(9, Journal { term: String::new(), intents: vec![] });
        state.record(&intent, intent.made("uid"));
        state.stored(1);
        state.load(3, Journal { term: String::new(), intents: vec![intent] });
        assert_eq!((state.open.len(), state.unstored.len(), state.sequence), (0, 1, 3));
    }
}
