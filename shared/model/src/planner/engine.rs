//! The cache and the work queue. It works out which tasks to plan again after a change, from what each one last read.

use std::collections::{HashMap, HashSet, VecDeque};

use chrono::TimeDelta;

use super::{
    sets::Sets,
    store::{Entry, Read, ReadId, Store},
};
use crate::{Any, Change, Key, Kind, Meta, Plan, Planner, Priority, Time, View, brake};

/// How long a deletion is remembered. A write that was in flight can still bind a request to a Cluster after the
/// request was deleted. That binding is released only if the request is known to have been deleted, and not merely
/// missing.
const DELETION_MEMORY: TimeDelta = TimeDelta::hours(1);

/// The engine's record of one task.
#[derive(Default)]
struct TaskRecord {
    /// How many cached objects map to this task. When none is left, the task is planned once more and then dropped.
    object_count: usize,
    /// What its last plan read.
    reads: Box<[ReadId]>,
}

/// A planner with its cache and its work queue. A task is *dirty* while it is in the queue, waiting to be planned.
pub struct Engine<P: Planner> {
    planner: P,
    store: Store<P::Term>,
    tasks: HashMap<P::Task, TaskRecord>,
    /// For each read, the tasks whose last plan depends on it.
    readers: Sets<ReadId, P::Task, HashSet<P::Task>>,
    /// How many objects and index keys all plans have read.
    total_reads: usize,
    queue: VecDeque<P::Task>,
    queued: HashSet<P::Task>,
    /// Whether [`Self::defer`] has dropped a task since the last [`Self::resume`].
    deferred: bool,
}

impl<P: Planner> Engine<P> {
    /// Starts with an empty cache, in which no plane is synced.
    pub fn new(planner: P) -> Self {
        Self {
            planner,
            store: Store::default(),
            tasks: HashMap::new(),
            readers: Sets::default(),
            total_reads: 0,
            queue: VecDeque::new(),
            queued: HashSet::new(),
            deferred: false,
        }
    }

    /// Replaces the cache with a fresh replay of the `state` stream, as an informer does after a relist, and requeues
    /// every task. Worker objects are kept, because they come from heartbeats and not from the stream.
    pub fn reset(&mut self, replay: Vec<Change>) {
        let stale: Vec<Key> = self.store.objects.keys().filter(|key| key.kind() != Kind::Worker).cloned().collect();
        stale.iter().for_each(|key| self.replace(key, None));
        self.store.garbled.clear();
        self.store.synced.clear();
        replay.into_iter().for_each(|change| self.apply(change));
        self.mark_all();
    }

    /// Treats every plane as unsynced until the next [`Self::reset`].
    pub fn suspend(&mut self) {
        self.store.synced.clear();
    }

    /// Applies one change, and marks as dirty the tasks that read what changed.
    pub fn apply(&mut self, change: Change) {
        let (key, object) = match change {
            Change::Present(object) => {
                self.store.garbled.remove(object.key());
                (object.key().clone(), Some(object))
            }
            Change::Deleted(key, last) => {
                self.store.garbled.remove(&key);
                self.record_deletion(&key, &last);
                (key, None)
            }
            // Reading the object now returns `Unknown`, but its last valid copy stays in the indexes. Otherwise a
            // Cluster's tenants would stop counting against limits.
            Change::Garbled(key) => {
                self.store.garbled.insert(key.clone());
                let last = self.store.objects.get(&key).cloned();
                (key, last.filter(|last| last.key().kind() != Kind::Plane))
            }
        };
        if key.kind() == Kind::Plane {
            if matches!(&object, Some(Any::Plane(plane)) if plane.spec.synced) {
                self.store.synced.insert(key.plane().clone());
                // Requeue the tasks that were waiting for this plane. If it is the platform plane, requeue all tasks,
                // because every plan depends on it.
                self.mark_readers(Read::Unsynced(key.plane()));
                if key.plane().is_platform() {
                    self.mark_all();
                }
            } else {
                self.store.synced.remove(key.plane());
            }
        }
        self.replace(&key, object);
        self.store.objects.trim();
    }

    fn record_deletion(&mut self, key: &Key, last: &Meta) {
        let Some(deleted) = last.deletion_timestamp else { return };
        if key.kind() == Kind::ClusterRequest {
            let uid = (key.plane().clone(), last.uid.clone());
            self.store.deleted_requests.insert(uid.clone(), deleted);
            self.mark_readers(Read::Uid(&uid));
        } else if key.kind() == Kind::Cluster && brake::counts(last) {
            self.store.destroyed.insert(last.uid.clone(), last.clone());
        }
    }

    fn replace(&mut self, key: &Key, new: Option<Any>) {
        let old = self.store.objects.replace(key, new.clone());
        let identity = |object: &Any| (object.meta().uid.clone(), object.meta().generation);
        // `old == new` when an object has stopped parsing, or parses again. That changes the result of reading its
        // spec, so those readers must be requeued too.
        if old.as_ref().map(identity) != new.as_ref().map(identity) || old == new {
            self.mark_readers(Read::Spec(key));
            self.set_refusal(key, None);
        }
        if let (Some(old), Some(new)) = (old.as_ref().map(Any::meta), new.as_ref().map(Any::meta))
            && (&old.labels, &old.annotations) != (&new.labels, &new.annotations)
        {
            self.mark_readers(Read::LabelsAndAnnotations(key));
        }
        self.mark_readers(Read::Object(key));
        for term in self.store.reindex(self.index_entries(old.as_ref()), self.index_entries(new.as_ref())) {
            self.mark_readers(Read::Members(&term));
        }
        if let Some(old) = &old {
            self.store.by_uid.remove(&(key.plane().clone(), old.meta().uid.clone()));
            if new.as_ref().is_none_or(|new| new.meta().uid != old.meta().uid) {
                self.record_deletion(key, old.meta());
            }
            for task in self.planner.tasks(old) {
                self.tasks.entry(task.clone()).and_modify(|record| record.object_count -= 1);
                self.mark(task);
            }
        }
        if let Some(new) = &new {
            let uid = (key.plane().clone(), new.meta().uid.clone());
            if !new.meta().is_deleting() {
                self.store.deleted_requests.remove(&uid);
            }
            self.store.destroyed.remove(&new.meta().uid);
            self.store.by_uid.insert(uid.clone(), key.clone());
            self.mark_readers(Read::Uid(&uid));
            for task in self.planner.tasks(new) {
                self.tasks.entry(task.clone()).or_default().object_count += 1;
                self.mark(task);
            }
        }
    }

    fn index_entries(&self, object: Option<&Any>) -> HashSet<(P::Term, Entry)> {
        let Some(object) = object else { return HashSet::new() };
        let entry = (object.meta().arrival(), object.key().clone());
        self.planner.terms(object).into_iter().map(|term| (term, entry.clone())).collect()
    }

    /// Records why the plane rejected a write that was made on this object's behalf, or clears that record for `None`.
    /// Planners read it with [`View::refusal`].
    pub fn set_refusal(&mut self, key: &Key, refusal: Option<&str>) {
        let old = match refusal.filter(|_| self.store.objects.contains(key)) {
            Some(refusal) => self.store.refusals.insert(key.clone(), refusal.into()),
            None => self.store.refusals.remove(key),
        };
        if old.as_deref() != refusal {
            self.mark_readers(Read::Refusal(key));
        }
    }

    /// Adds a task to the work queue, unless it is already there.
    pub fn mark(&mut self, task: P::Task) {
        if self.queued.insert(task.clone()) {
            self.queue.push_back(task);
        }
    }

    fn mark_all(&mut self) {
        let tasks: Vec<P::Task> = self.tasks.keys().cloned().collect();
        tasks.into_iter().for_each(|task| self.mark(task));
    }

    fn mark_readers(&mut self, read: Read<P::Term>) {
        // It is safe to remove the readers here, because each task records its reads again when it is planned.
        self.readers.take(&self.store.id(read)).into_iter().for_each(|task| self.mark(task));
    }

    /// Takes the task that has been dirty for longest.
    pub fn next_dirty(&mut self) -> Option<P::Task> {
        let task = self.queue.pop_front()?;
        self.queued.remove(&task);
        Some(task)
    }

    /// Drops a dirty task without planning it, as a standby does. Call [`Self::resume`] on becoming the leader.
    pub fn defer(&mut self, task: P::Task) {
        self.deferred = true;
        self.forget_reads(&task);
        self.forget_if_no_objects(&task);
    }

    /// Requeues every task, if any was deferred.
    pub fn resume(&mut self) {
        if std::mem::take(&mut self.deferred) {
            self.mark_all();
        }
    }

    fn forget_reads(&mut self, task: &P::Task) {
        let reads = self.tasks.get_mut(task).map(|record| std::mem::take(&mut record.reads));
        reads.iter().flatten().for_each(|read| self.readers.remove(read, task));
    }

    fn forget_if_no_objects(&mut self, task: &P::Task) -> bool {
        let has_no_objects = self.tasks.get(task).is_none_or(|record| record.object_count == 0);
        if has_no_objects {
            self.tasks.remove(task);
        }
        has_no_objects
    }

    /// How many tasks are dirty.
    pub fn backlog(&self) -> usize {
        self.queue.len()
    }

    /// Plans one task, and remembers what the plan depends on.
    pub fn plan(&mut self, task: &P::Task, now: Time) -> Plan<P::Job> {
        self.forget_reads(task);
        let view = self.view(now);
        let plan = self.planner.plan(&view, task).unwrap_or_default();
        let mut reads = view.reads.into_inner();
        reads.sort_unstable();
        reads.dedup();
        self.total_reads += reads.len();
        self.store.objects.trim();
        if !self.forget_if_no_objects(task) {
            reads.iter().for_each(|read| self.readers.insert(*read, task.clone()));
            self.tasks.entry(task.clone()).or_default().reads = reads.as_slice().into();
        }
        plan
    }

    /// How many objects and index keys all plans have read so far. Unlike the number of plans, this reveals a single
    /// plan that scans many objects.
    pub fn total_reads(&self) -> usize {
        self.total_reads
    }

    #[cfg(test)]
    pub(super) fn parsed(&self) -> usize {
        self.store.objects.parsed()
    }

    /// The priority of a task's plan, which decides whether it starts at once or is queued.
    pub fn priority(&self, task: &P::Task, plan: &Plan<P::Job>, now: Time) -> Priority {
        if plan.is_idle() { Priority::Normal } else { self.planner.priority(&self.view(now), task, plan) }
    }

    /// A view whose reads are not recorded for any task.
    pub fn view(&self, now: Time) -> View<'_, P::Term> {
        View { now, store: &self.store, reads: Default::default() }
    }

    /// A cached object.
    pub fn object(&self, key: &Key) -> Option<&Any> {
        self.store.objects.get(key)
    }

    /// The cached resourceVersion of an object.
    pub fn resource_version(&self, key: &Key) -> Option<&str> {
        self.store.objects.get(key).map(|object| &*object.meta().resource_version)
    }

    /// How many objects are cached.
    pub fn size(&self) -> usize {
        self.store.objects.keys().len()
    }

    /// Forgets the deletions that are too old to matter, so that the record of them does not grow without bound.
    pub fn forget_old_deletions(&mut self, now: Time) {
        self.store.deleted_requests.retain(|_, deleted| now - *deleted < DELETION_MEMORY);
        self.store.destroyed.retain(|_, last| last.deletion_timestamp > Some(now - DELETION_MEMORY));
    }
}
