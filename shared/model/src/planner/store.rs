//! Objects and their indexes.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    hash::Hash,
};

use crate::{Any, DnsLabel, Key, Meta, Time};

/// An index entry, which sorts oldest first.
pub(super) type Entry = ((i64, i64), Key);
/// A plane and a uid. A uid alone is not unique, because a tenant plane can choose its own.
pub(super) type Uid = (DnsLabel, String);

/// Something that a plan has read.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Read<Term> {
    Object(Key),
    /// The object's uid and generation, but not its status or labels.
    Spec(Key),
    /// Which objects are under an index key.
    Members(Term),
    Uid(Uid),
    Refusal(Key),
}

pub(super) struct Store<Term> {
    pub objects: HashMap<Key, Any>,
    pub garbled: HashSet<Key>,
    pub synced: HashSet<DnsLabel>,
    pub index: HashMap<Term, BTreeSet<Entry>>,
    pub by_uid: HashMap<Uid, Key>,
    /// ClusterRequests that were removed after getting a deletion timestamp, and that timestamp.
    pub departed: HashMap<Uid, Time>,
    /// The last metadata of recently deleted Clusters that the brake counts, by uid.
    pub destroyed: HashMap<String, Meta>,
    pub refusals: HashMap<Key, String>,
}

impl<Term> Default for Store<Term> {
    fn default() -> Self {
        Self {
            objects: HashMap::new(),
            garbled: HashSet::new(),
            synced: HashSet::new(),
            index: HashMap::new(),
            by_uid: HashMap::new(),
            departed: HashMap::new(),
            destroyed: HashMap::new(),
            refusals: HashMap::new(),
        }
    }
}

impl<Term: Clone + Eq + Hash> Store<Term> {
    /// Replaces an object's index entries, and returns the index keys whose members changed.
    pub fn reindex(&mut self, old: HashSet<(Term, Entry)>, new: HashSet<(Term, Entry)>) -> Vec<Term> {
        for (term, entry) in old.difference(&new) {
            if self.index.get_mut(term).is_some_and(|members| members.remove(entry) && members.is_empty()) {
                self.index.remove(term);
            }
        }
        for (term, entry) in new.difference(&old) {
            self.index.entry(term.clone()).or_default().insert(entry.clone());
        }
        old.symmetric_difference(&new).map(|(term, _)| term.clone()).collect()
    }
}
