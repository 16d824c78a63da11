//! What a planner sees.

use std::{cell::RefCell, hash::Hash, sync::Arc};

use super::store::{Read, ReadId, Store};
use crate::{DnsLabel, Key, Known, Meta, Object, Spec, Time, Unknown};

/// The result of looking up an object by its uid. It distinguishes a deleted object from one that is merely absent.
pub enum Lookup<'a, S: Spec> {
    /// It exists.
    Live(&'a Arc<Object<S>>),
    /// It was deleted: it was seen with a deletion timestamp, and is now gone. The cache records this only for
    /// ClusterRequests, and only for an hour.
    Departed,
    /// It is absent, and the cache has no record of its deletion. Its plane may have been restored from a backup, so
    /// what it owned must not be destroyed.
    Missing,
}

/// The cached state at one moment. Each read is recorded, and the task is planned again when what it read changes.
pub struct View<'a, Term> {
    /// The time of this plan.
    pub now: Time,
    pub(super) store: &'a Store<Term>,
    pub(super) reads: RefCell<Vec<ReadId>>,
}

impl<'a, Term: Clone + Eq + Hash> View<'a, Term> {
    fn record(&self, read: Read<Term>) {
        self.reads.borrow_mut().push(self.store.id(read));
    }

    /// Succeeds if the plane is synced, which means that the cache holds all of its objects.
    pub fn synced(&self, plane: &DnsLabel) -> Known<()> {
        if self.store.synced.contains(plane) {
            return Ok(());
        }
        self.record(Read::Unsynced(plane));
        Err(Unknown)
    }

    fn look_up<S: Spec>(&self, key: &Key) -> Known<Option<&'a Arc<Object<S>>>> {
        self.synced(key.plane())?;
        if self.store.garbled.contains(key) {
            return Err(Unknown);
        }
        Ok(self.store.objects.get(key).and_then(S::of))
    }

    /// One object; `None` if it is known to be absent.
    pub fn get<S: Spec>(&self, key: &Key) -> Known<Option<&'a Arc<Object<S>>>> {
        self.record(Read::Object(key));
        self.look_up(key)
    }

    /// Like [`Self::get`], for the key of a reference. The key is `None` if the reference is unset or its name is not
    /// valid, and the object then counts as absent.
    pub fn follow<S: Spec>(&self, key: Option<Key>) -> Known<Option<&'a Arc<Object<S>>>> {
        key.map_or(Ok(None), |key| self.get(&key))
    }

    /// Like [`Self::get`], but the task is planned again only for a new generation or uid. Read only the spec from the
    /// result, and do not write from it: its status and resourceVersion can change unnoticed.
    pub fn spec_of<S: Spec>(&self, key: &Key) -> Known<Option<&'a Arc<Object<S>>>> {
        self.record(Read::Spec(key));
        self.look_up(key)
    }

    /// Like [`Self::spec_of`], but the labels and annotations may be read too.
    pub fn without_status<S: Spec>(&self, key: &Key) -> Known<Option<&'a Arc<Object<S>>>> {
        self.record(Read::LabelsAndAnnotations(key));
        self.spec_of(key)
    }

    /// An object's last known state, even if its plane is not synced. Only for work that must go on during an outage,
    /// such as revoking access.
    pub fn last_seen<S: Spec>(&self, key: &Key) -> Option<&'a Arc<Object<S>>> {
        self.record(Read::Object(key));
        self.store.objects.get(key).and_then(S::of)
    }

    /// Looks an object up by its uid.
    pub fn fate<S: Spec>(&self, plane: &DnsLabel, uid: &str) -> Known<Lookup<'a, S>> {
        let uid = (plane.clone(), uid.to_owned());
        self.record(Read::Uid(&uid));
        self.synced(plane)?;
        Ok(match self.follow(self.store.by_uid.get(&uid).cloned())? {
            Some(object) => Lookup::Live(object),
            None if self.store.deleted_requests.contains_key(&uid) => Lookup::Departed,
            None => Lookup::Missing,
        })
    }

    /// The keys of the objects under an index key, oldest first. The task is planned again when an object joins or
    /// leaves that set, but not when one changes. The objects of a plane that is not [`Self::synced`] may be missing.
    pub fn keys(&self, term: Term) -> impl Iterator<Item = &'a Key> + use<'a, Term> {
        self.record(Read::Members(&term));
        self.store.index.members(&term).map(|(_, key)| key)
    }

    /// How many objects are under an index key.
    pub fn count(&self, term: Term) -> usize {
        self.record(Read::Members(&term));
        self.store.index.count(&term)
    }

    /// The objects under an index key, oldest first, without those for which [`Self::get`] returns [`Unknown`]. Each
    /// counts as read only when the iterator reaches it, so stopping early avoids needless plans.
    pub fn find<S: Spec + 'a>(&self, term: Term) -> impl Iterator<Item = &'a Arc<Object<S>>> {
        self.keys(term).filter_map(|key| self.get(key).ok().flatten())
    }

    /// The recently deleted Clusters that the mass-deletion brake counts. This read is not recorded, so a change to
    /// them does not cause a new plan.
    pub fn destroyed(&self) -> impl Iterator<Item = &'a Meta> + use<'a, Term> {
        self.store.destroyed.values()
    }

    /// Why the plane refused the last write made on this object's behalf.
    pub fn refusal(&self, key: &Key) -> Option<&'a str> {
        self.record(Read::Refusal(key));
        self.store.refusals.get(key).map(String::as_str)
    }
}
