//! The cache of the `state` stream, and the contract between it and a pure planner.

mod engine;
mod store;
#[cfg(test)]
mod tests;
mod view;

use std::{convert::Infallible, fmt::Debug, hash::Hash};

pub use engine::Engine;
pub use view::{Fate, View};

use crate::{Any, Key, Kind, Meta, Time, Write};

/// Something that a plan needs is not known: its plane is not synced, or its state does not parse.
/// The plan is made again when that changes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unknown;

/// An answer that may not be known.
pub type Known<T> = Result<T, Unknown>;

/// News of one object.
#[derive(Clone, Debug)]
pub enum Change {
    /// It exists, like this.
    Present(Any),
    /// It is gone. The metadata is its last, as far as the watcher saw.
    Deleted(Key, Meta),
    /// Its state does not parse.
    Garbled(Key),
}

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
