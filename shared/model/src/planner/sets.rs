//! Sets that store a single member inline. Most of the cache's sets have only one member, for which a `BTreeSet` or a
//! `HashSet` would take several hundred bytes.

use std::{
    collections::{BTreeSet, HashMap, HashSet, hash_map::Entry},
    hash::Hash,
};

/// What [`Sets`] needs of the collection that holds several members.
pub(super) trait Many<T>: Default + Extend<T> + IntoIterator<Item = T> {
    /// Removes a member, and returns whether none is left.
    fn remove_and_check_empty(&mut self, member: &T) -> bool;
}

impl<T: Ord> Many<T> for BTreeSet<T> {
    fn remove_and_check_empty(&mut self, member: &T) -> bool {
        self.remove(member) && self.is_empty()
    }
}

impl<T: Eq + Hash> Many<T> for HashSet<T> {
    fn remove_and_check_empty(&mut self, member: &T) -> bool {
        self.remove(member) && self.is_empty()
    }
}

enum Set<T, M> {
    One(T),
    Many(Box<M>),
}

/// A map from keys to sets, none of which is empty.
pub(super) struct Sets<K, T, M>(HashMap<K, Set<T, M>>);

impl<K, T, M> Default for Sets<K, T, M> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash, T: Clone + PartialEq, M: Many<T>> Sets<K, T, M> {
    pub fn insert(&mut self, key: K, member: T) {
        match self.0.entry(key) {
            Entry::Vacant(entry) => _ = entry.insert(Set::One(member)),
            Entry::Occupied(mut entry) => match entry.get_mut() {
                Set::One(first) if *first == member => {}
                Set::One(first) => {
                    let mut both = M::default();
                    both.extend([first.clone(), member]);
                    entry.insert(Set::Many(both.into()));
                }
                Set::Many(members) => members.extend([member]),
            },
        }
    }

    pub fn remove(&mut self, key: &K, member: &T) {
        let is_empty = self.0.get_mut(key).is_some_and(|set| match set {
            Set::One(only) => only == member,
            Set::Many(members) => members.remove_and_check_empty(member),
        });
        if is_empty {
            self.0.remove(key);
        }
    }

    /// Removes a whole set, and returns its members.
    pub fn take(&mut self, key: &K) -> Vec<T> {
        match self.0.remove(key) {
            None => vec![],
            Some(Set::One(only)) => vec![only],
            Some(Set::Many(members)) => members.into_iter().collect(),
        }
    }
}

impl<K: Eq + Hash, T> Sets<K, T, BTreeSet<T>> {
    /// A set's members, in order.
    pub fn members<'a>(&'a self, key: &K) -> impl Iterator<Item = &'a T> + use<'a, K, T> {
        let (one, many) = match self.0.get(key) {
            None => (None, None),
            Some(Set::One(only)) => (Some(only), None),
            Some(Set::Many(members)) => (None, Some(members.iter())),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    pub fn count(&self, key: &K) -> usize {
        self.0.get(key).map_or(0, |set| if let Set::Many(members) = set { members.len() } else { 1 })
    }
}
