//! The trait that a service implements, and what it returns.

use std::{convert::Infallible, fmt::Debug, hash::Hash};

use crate::{Any, Kind, Known, Time, View, Write};

/// The decisions of one service.
pub trait Planner: Send + Sync + 'static {
    /// A unit of work. One task never runs twice at once.
    type Task: Clone + Debug + Eq + Hash + Send + Sync;
    /// A heading in the service's index.
    type Term: Clone + Eq + Hash + Send;
    /// Work outside the planes; [`Infallible`] if there is none.
    type Job: Send;

    /// The kinds that it reads.
    const READS: &'static [Kind];

    /// The tasks that exist because this object does.
    fn tasks(&self, object: &Any) -> Vec<Self::Task>;

    /// The headings under which [`View::keys`] finds this object.
    fn terms(&self, object: &Any) -> Vec<Self::Term>;

    /// Decides what to do. It is called again whenever something that it read has changed.
    fn plan(&self, view: &View<Self::Term>, task: &Self::Task) -> Known<Plan<Self::Job>>;
}

/// What to do for one task.
#[derive(Debug)]
pub struct Plan<Job = Infallible> {
    /// Chains run side by side. Within one, writes run in order and stop at the first failure.
    pub chains: Vec<Vec<Write>>,
    /// Work outside the planes.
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

    /// Makes these writes in order. An `Option<Write>` will do.
    pub fn of(chain: impl IntoIterator<Item = Write>) -> Self {
        Self::idle().and(chain)
    }

    /// Runs a job.
    pub fn job(job: Job) -> Self {
        Self { job: Some(job), ..Self::idle() }
    }

    /// Also makes these writes, in order, beside the others.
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
