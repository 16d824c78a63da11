//! The trait that a service implements, and what it returns.

use std::{convert::Infallible, fmt::Debug, hash::Hash};

use crate::{Any, Kind, Known, Priority, Time, View, Write};

/// One service's reconcile logic. It does no I/O and reads no clock: it maps the cached state to writes.
pub trait Planner: Send + Sync + 'static {
    /// A unit of work. One task never runs twice at once.
    type Task: Clone + Debug + Eq + Hash + Send + Sync;
    /// An index key, like an indexed value in a client-go `Indexer`. [`View::keys`] lists the objects that have a given
    /// key, such as "the requests for this purpose".
    type Term: Clone + Eq + Hash + Send;
    /// Work that is not a write to a plane, such as creating a cluster; [`Infallible`] if there is none.
    type Job: Send;

    /// The kinds that it reads.
    const READS: &'static [Kind];

    /// Maps an object to the tasks that reconcile it. They are planned whenever it changes, and once more when it is
    /// gone.
    fn tasks(&self, object: &Any) -> Vec<Self::Task>;

    /// The index keys under which [`View::keys`] finds this object.
    fn terms(&self, object: &Any) -> Vec<Self::Term>;

    /// Decides what to do for a task. It is called again whenever something that it read through `view` has changed,
    /// including by its own writes. So it must return no writes once the observed state matches the desired state.
    fn plan(&self, view: &View<Self::Term>, task: &Self::Task) -> Known<Plan<Self::Job>>;

    /// The priority of a plan that has writes or a job, which decides whether it starts at once or is queued. Unlike in
    /// `plan`, a change to what this reads through the view does not trigger a new plan.
    fn priority(&self, _view: &View<Self::Term>, _task: &Self::Task, _plan: &Plan<Self::Job>) -> Priority {
        Priority::Normal
    }
}

/// What to do for one task.
#[derive(Debug)]
pub struct Plan<Job = Infallible> {
    /// Chains of writes. The chains run concurrently. The writes of one chain run in order, and stop at the first
    /// failure.
    pub chains: Vec<Vec<Write>>,
    /// A job for the service to run once the writes have been tried, whether or not they succeeded.
    pub job: Option<Job>,
    /// When to plan again even if nothing changes.
    pub recheck: Option<Time>,
}

impl<Job> Default for Plan<Job> {
    fn default() -> Self {
        Self { chains: Vec::new(), job: None, recheck: None }
    }
}

impl<Job> Plan<Job> {
    /// Does nothing.
    pub fn idle() -> Self {
        Self::default()
    }

    /// Makes these writes in order. It also accepts an `Option<Write>`.
    pub fn of(chain: impl IntoIterator<Item = Write>) -> Self {
        Self::idle().and(chain)
    }

    /// Runs a job.
    pub fn job(job: Job) -> Self {
        Self { job: Some(job), ..Self::idle() }
    }

    /// Adds another chain of writes.
    pub fn and(mut self, chain: impl IntoIterator<Item = Write>) -> Self {
        let chain: Vec<Write> = chain.into_iter().collect();
        if !chain.is_empty() {
            self.chains.push(chain);
        }
        self
    }

    /// Plans again at this time, at the latest.
    pub fn recheck_at(self, time: impl Into<Option<Time>>) -> Self {
        Self { recheck: self.recheck.into_iter().chain(time.into()).min(), ..self }
    }

    /// Whether there is nothing to do now.
    pub fn is_idle(&self) -> bool {
        self.chains.is_empty() && self.job.is_none()
    }
}
