//! What a planner sees.

use std::{cell::RefCell, collections::HashSet, hash::Hash, sync::Arc};

use super::store::{Read, Store};
use crate::{Key, Known, Label, Meta, Object, Spec, Time, Unknown};

/// What has become of the object with some uid.
pub enum Fate<'a, S: Spec> {
    /// It exists.
    Live(&'a Arc<Object<S>>),
    /// It was seen to go with a deletion timestamp.
    Departed,
    /// It is not there, and nobody was seen to delete it. Its plane may have been restored.
    Missing,
}

/// The cached state at one moment. It records what is read through it.
pub struct View<'a, Term> {
    /// The time of this plan.
    pub now: Time,
    pub(super) store: &'a Store<Term>,
    pub(super) reads: RefCell<HashSet<Read<Term>>>,
}

impl<'a, Term: Clone + Eq + Hash> View<'a, Term> {
    fn note(&self, read: Read<Term>) {
        self.reads.borrow_mut().insert(read);
    }

    /// Succeeds if the plane's state is complete.
    pub fn synced(&self, plane: &Label) -> Known<()> {
        self.store.synced.contains(plane).then_some(()).ok_or(Unknown)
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
        self.note(Read::Object(key.clone()));
        self.look_up(key)
    }

    /// Like [`Self::get`], for a reference that may not even be a valid name.
    pub fn follow<S: Spec>(&self, key: Option<Key>) -> Known<Option<&'a Arc<Object<S>>>> {
        key.map_or(Ok(None), |key| self.get(&key))
    }

    /// Like [`Self::get`], but only a new generation counts as a change.
    pub fn spec_of<S: Spec>(&self, key: &Key) -> Known<Option<&'a Arc<Object<S>>>> {
        self.note(Read::Spec(key.clone()));
        self.look_up(key)
    }

    /// The last that was heard of an object, even if its plane is not synced.
    /// Only for work that must go on during an outage, such as ending access.
    pub fn last_seen<S: Spec>(&self, key: &Key) -> Option<&'a Arc<Object<S>>> {
        self.note(Read::Object(key.clone()));
        self.store.objects.get(key).and_then(S::of)
    }

    /// Looks an object up by its uid.
    pub fn fate<S: Spec>(&self, plane: &Label, uid: &str) -> Known<Fate<'a, S>> {
        let uid = (plane.clone(), uid.to_owned());
        self.note(Read::Uid(uid.clone()));
        self.synced(plane)?;
        Ok(match self.follow(self.store.by_uid.get(&uid).cloned())? {
            Some(object) => Fate::Live(object),
            None if self.store.departed.contains_key(&uid) => Fate::Departed,
            None => Fate::Missing,
        })
    }

    /// The keys under a heading, oldest first. Only joining and leaving count as a change.
    /// An empty answer proves nothing about a plane that is not [`Self::synced`].
    pub fn keys(&self, term: Term) -> impl Iterator<Item = &'a Key> + use<'a, Term> {
        let members = self.store.index.get(&term);
        self.note(Read::Members(term));
        members.into_iter().flatten().map(|(_, key)| key)
    }

    /// How many objects are under a heading.
    pub fn count(&self, term: Term) -> usize {
        let count = self.store.index.get(&term).map_or(0, |members| members.len());
        self.note(Read::Members(term));
        count
    }

    /// The known objects under a heading, oldest first. Each is read only when the iterator reaches it.
    pub fn find<S: Spec + 'a>(&self, term: Term) -> impl Iterator<Item = &'a Arc<Object<S>>> {
        self.keys(term).filter_map(|key| self.get(key).ok().flatten())
    }

    /// The lately destroyed Clusters that the brake counts. A change to them is no reason to plan again.
    pub fn destroyed(&self) -> impl Iterator<Item = &'a Meta> + use<'a, Term> {
        self.store.destroyed.values()
    }

    /// Why the plane refused the last write made on this object's behalf.
    pub fn refusal(&self, key: &Key) -> Option<&'a str> {
        self.note(Read::Refusal(key.clone()));
        self.store.refusals.get(key).map(String::as_str)
    }
}
