//! Runs one planner on the planes, as `berth-runtime` does on the bus.

use std::{collections::HashMap, iter::Sum};

use berth_model::{
    Any, Change, Engine, Failure, Key, Kind, Meta, Object, Plan, Planner, Time, View, Write,
    routing::{Inbox, Router},
};
use chrono::TimeDelta;

use crate::{
    controller::Controller,
    planes::{Planes, key_of},
};

/// How much work a planner has done.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    /// Calls of the planner.
    pub plans: usize,
    /// Operations that the planes carried out, including those that only check a precondition.
    pub writes: usize,
    /// Simulated jobs that led to a write.
    pub simulated_jobs: usize,
    /// Jobs that were planned, and that the runner has no simulation for.
    pub skipped_jobs: usize,
}

impl Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |total, counts| Self {
            plans: total.plans + counts.plans,
            writes: total.writes + counts.writes,
            simulated_jobs: total.simulated_jobs + counts.simulated_jobs,
            skipped_jobs: total.skipped_jobs + counts.skipped_jobs,
        })
    }
}

/// Simulates a job, by returning the writes that the real job would make when it finishes.
type SimulateJob<P> = fn(&View<<P as Planner>::Term>, <P as Planner>::Job) -> Plan;

/// Runs one planner under ideal conditions: its cache is never stale, and its writes are never lost.
pub struct Runner<P: Planner> {
    /// The planner's cache and work queue. A test can apply a change here that the planes have not made.
    pub engine: Engine<P>,
    /// Its work so far.
    pub counts: Counts,
    /// For each object, the cause that the audit log would record for the last audited write to it.
    pub causes: HashMap<Key, String>,
    /// How many of the planes' changes are in the cache.
    applied_changes: usize,
    timers: HashMap<P::Task, Time>,
    simulate_job: Option<SimulateJob<P>>,
    clock_offset: TimeDelta,
    /// For a worker: its inbox, and the router with which a watcher would decide what goes into it.
    inbox: Option<(Inbox, Router)>,
}

impl<P: Planner> Runner<P> {
    /// A runner that makes its plans' writes, and skips their jobs.
    pub fn new(planner: P) -> Self {
        Self {
            engine: Engine::new(planner),
            counts: Counts::default(),
            causes: HashMap::new(),
            applied_changes: 0,
            timers: HashMap::new(),
            simulate_job: None,
            clock_offset: TimeDelta::zero(),
            inbox: None,
        }
    }

    /// Simulates each job with a function that returns the writes that the real job would make when it finishes.
    pub fn with_jobs(self, simulate_job: SimulateJob<P>) -> Self {
        Self { simulate_job: Some(simulate_job), ..self }
    }

    /// Sets this planner's clock ahead of the planes' clock, so that the planner does not wait for any delay shorter
    /// than the offset.
    pub fn with_clock_ahead(self, clock_offset: TimeDelta) -> Self {
        Self { clock_offset, ..self }
    }

    /// Gives a worker only the Clusters, Accesses and Deliveries that a watcher would send to it.
    pub fn with_inbox(self, inbox: Inbox) -> Self {
        Self { inbox: Some((inbox, Router::default())), ..self }
    }

    /// Forgets the counts and causes so far, so that later ones belong to the next change alone.
    pub fn reset_records(&mut self) {
        self.counts = Counts::default();
        self.causes.clear();
    }

    /// Brings the cache up to date, with the kinds that the planner reads.
    pub fn catch_up(&mut self, planes: &Planes) {
        for change in &planes.changes()[self.applied_changes..] {
            let kind = key_of(change).kind();
            let mut should_apply = kind == Kind::Plane || P::READS.contains(&kind);
            if let Some((_, router)) = &mut self.inbox {
                router.observe(change);
                // A worker gets the routed kinds from the router, below. Only a deletion or a parse failure of an
                // object that the worker has cached is applied here.
                should_apply &= !Router::ROUTED.contains(&kind)
                    || !matches!(change, Change::Present(_)) && self.engine.object(key_of(change)).is_some();
            }
            if should_apply {
                self.engine.apply(change.clone());
            }
        }
        self.applied_changes = planes.changes().len();
        let Some((own_inbox, router)) = &mut self.inbox else { return };
        for key in router.take_changed() {
            let load = router.load(&key).map(|spec| Any::WorkerLoad(Object::local(key.clone(), spec).into()));
            let object = load.or_else(|| planes.objects().get(&key).cloned());
            match object.filter(|_| router.inbox(&key).is_some_and(|inbox| own_inbox.follows(&inbox))) {
                object if object.as_ref() == self.engine.object(&key) => {}
                Some(object) => self.engine.apply(Change::Present(object)),
                None => self.engine.apply(Change::Deleted(key, Meta::default())),
            }
        }
    }

    /// Takes the tasks that are dirty or due out of the queue.
    pub fn take_pending(&mut self, planes: &Planes) -> Vec<P::Task> {
        self.catch_up(planes);
        self.timers.extract_if(|_, due| *due <= planes.now).for_each(|(task, _)| self.engine.mark(task));
        let mut tasks: Vec<P::Task> = std::iter::from_fn(|| self.engine.next_dirty()).collect();
        // The engine's order comes from hash maps. Without sorting, the same input could give another history each
        // time.
        tasks.sort_by_cached_key(|task| format!("{task:?}"));
        tasks
    }

    /// Plans one task, makes its writes and simulates its job.
    pub fn reconcile(&mut self, planes: &mut Planes, task: P::Task) {
        self.catch_up(planes);
        let now = planes.now + self.clock_offset;
        let Plan { chains, job, mut recheck } = self.engine.plan(&task, now);
        self.counts.plans += 1;
        chains.iter().for_each(|chain| self.write(planes, chain));
        match (job, self.simulate_job) {
            (Some(job), Some(simulate_job)) => {
                let outcome = simulate_job(&self.engine.view(now), job).recheck_at(recheck);
                self.counts.simulated_jobs += usize::from(!outcome.is_idle());
                outcome.chains.iter().for_each(|chain| self.write(planes, chain));
                recheck = outcome.recheck;
            }
            (Some(_), None) => self.counts.skipped_jobs += 1,
            (None, _) => {}
        }
        match recheck.filter(|due| *due > now) {
            Some(due) => self.timers.insert(task.clone(), due - self.clock_offset),
            None => self.timers.remove(&task),
        };
        // The runtime plans a task again after its writes, even if it did not read the objects that it wrote.
        if self.applied_changes < planes.changes().len() {
            self.engine.mark(task);
        }
    }

    /// Makes a chain's writes in order, and stops at the first failure.
    fn write(&mut self, planes: &mut Planes, chain: &[Write]) {
        for write in chain {
            let refusal = match planes.write(write) {
                Ok(()) => None,
                Err(Failure::Refused(refusal)) => Some(refusal),
                Err(_) => return,
            };
            write.on_behalf_of.iter().for_each(|key| self.engine.set_refusal(key, refusal.as_deref()));
            if refusal.is_some() {
                return;
            }
            self.counts.writes += 1;
            self.causes.extend(write.audit.as_ref().map(|audit| (write.key.clone(), audit.cause.clone())));
        }
    }
}

impl<P: Planner> Controller for Runner<P> {
    fn step(&mut self, planes: &mut Planes) -> bool {
        let tasks = self.take_pending(planes);
        let has_work = !tasks.is_empty();
        tasks.into_iter().for_each(|task| self.reconcile(planes, task));
        has_work
    }

    fn next_timer(&self) -> Option<Time> {
        self.timers.values().min().copied()
    }
}
