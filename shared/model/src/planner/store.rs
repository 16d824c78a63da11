//! Objects and their indexes.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    hash::{BuildHasher, Hash, RandomState},
};

use super::{objects::Objects, sets::Sets};
use crate::{DnsLabel, Key, Meta, Time};

/// An index entry: the result of `Meta::arrival`, so that entries sort oldest first, and the object's key.
pub(super) type Entry = ((i64, i64), Key);
/// A plane and a uid. A uid alone is not unique, because a tenant plane can choose its own.
pub(super) type Uid = (DnsLabel, String);

/// Something that a plan has read.
#[derive(Hash)]
pub(super) enum Read<'a, Term> {
    Object(&'a Key),
    /// The object's uid and generation, but not its status or labels.
    Spec(&'a Key),
    /// The object's labels and annotations.
    LabelsAndAnnotations(&'a Key),
    /// Which objects are under an index key.
    Members(&'a Term),
    /// Which object has this uid, and whether it was deleted.
    Uid(&'a Uid),
    /// Why the plane rejected the last write made on the object's behalf.
    Refusal(&'a Key),
    /// The plan found that this plane is not synced.
    Unsynced(&'a DnsLabel),
}

/// The hash of a [`Read`], which is stored in its place to save memory. A collision only causes an unnecessary plan.
pub(super) type ReadId = u64;

pub(super) struct Store<Term> {
    hasher: RandomState,
    pub objects: Objects,
    /// The objects whose latest state cannot be deserialized.
    pub garbled: HashSet<Key>,
    pub synced: HashSet<DnsLabel>,
    pub index: Sets<Term, Entry, BTreeSet<Entry>>,
    pub by_uid: HashMap<Uid, Key>,
    /// ClusterRequests that were removed after getting a deletion timestamp, and that timestamp.
    pub deleted_requests: HashMap<Uid, Time>,
    /// The last metadata of recently deleted Clusters that the brake counts, by uid.
    pub destroyed: HashMap<String, Meta>,
    /// For each object, why the plane rejected the last write made on its behalf.
    pub refusals: HashMap<Key, String>,
}

impl<Term> Default for Store<Term> {
    fn default() -> Self {
        Self {
            hasher: RandomState::new(),
            objects: Objects::default(),
            garbled: HashSet::new(),
            synced: HashSet::new(),
            index: Sets::default(),
            by_uid: HashMap::new(),
            deleted_requests: HashMap::new(),
            destroyed: HashMap::new(),
            refusals: HashMap::new(),
        }
    }
}

impl<Term: Clone + Eq + Hash> Store<Term> {
    pub fn id(&self, read: Read<Term>) -> ReadId {
        self.hasher.hash_one(read)
    }

    /// Replaces an object's index entries, and returns the index keys whose members changed.
    pub fn reindex(&mut self, old: HashSet<(Term, Entry)>, new: HashSet<(Term, Entry)>) -> Vec<Term> {
        old.difference(&new).for_each(|(term, entry)| self.index.remove(term, entry));
        new.difference(&old).for_each(|(term, entry)| self.index.insert(term.clone(), entry.clone()));
        old.symmetric_difference(&new).map(|(term, _)| term.clone()).collect()
    }
}
