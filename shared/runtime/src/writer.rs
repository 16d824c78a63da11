//! Carries chains of writes to the watchers, and waits until their results have come back as state.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use berth_model::{Any, Failure, Key, Label, Op, Planner, Write, Written, audit::Entry, trace::TraceContext};
use chrono::Utc;
use tokio::sync::Semaphore;

use crate::{Backoff, Controller, Counter, Health, Span};

/// Calls in flight to one plane. Each plane has its own, so a frozen one holds up no other.
const IN_FLIGHT: usize = 64;
/// How long a task waits to see its own write. Planning before that would only repeat it.
const ECHO: Duration = Duration::from_secs(2);
/// The same when the plane has named a new version, which is sure to come. A plan without it could order a cluster twice.
const CERTAIN_ECHO: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

pub(crate) struct Writer {
    state: Mutex<State>,
    writes: Counter,
    conflicts: Counter,
    failures: Counter,
}

#[derive(Default)]
struct State {
    lanes: HashMap<Label, Arc<Semaphore>>,
    /// Back-off is by the object written, so one refused write does not slow the rest of its plan.
    cooling: HashMap<Key, Backoff>,
}

impl Writer {
    pub fn new(health: &Health) -> Self {
        Self {
            state: Mutex::default(),
            writes: health.metric("operations", "Operations that a plane carried out"),
            conflicts: health.metric("conflicts", "Operations that were based on outdated state"),
            failures: health.metric("failures", "Operations that were refused or not answered"),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn forgive(&self) {
        self.state().cooling.clear();
    }

    pub fn tidy(&self) {
        self.state().cooling.retain(|_, backoff| !backoff.is_forgotten());
    }
}

impl<P: Planner> Controller<P> {
    /// Makes a chain's writes unless one of its objects is backing off, and says when to plan again.
    pub(crate) async fn attempt(&self, chain: Vec<Write>) -> Duration {
        let cooling = chain.iter().filter_map(|write| self.writer.state().cooling.get(&write.key)?.remaining()).max();
        if let Some(remaining) = cooling {
            return remaining;
        }
        let tell = |write: &Write, refusal: Option<&str>| {
            self.update(|engine| write.on_behalf_of.iter().for_each(|key| engine.set_refusal(key, refusal)))
        };
        let (done, result) = self.carry_out(&chain).await;
        chain[..done].iter().for_each(|write| tell(write, None));
        match (result, chain.get(done)) {
            (Err(failure @ (Failure::Refused(_) | Failure::Away(_))), Some(failed)) => {
                tracing::warn!(plane = %failed.key.plane(), "cannot write {}: {failure}", failed.key);
                if let Failure::Refused(refusal) = &failure {
                    tell(failed, Some(refusal));
                }
                self.writer
                    .state()
                    .cooling
                    .entry(failed.key.clone())
                    .or_insert_with(|| Backoff::new(FIRST_RETRY, LONGEST_RETRY))
                    .fail()
            }
            _ => {
                chain[..done].iter().for_each(|write| _ = self.writer.state().cooling.remove(&write.key));
                Duration::ZERO
            }
        }
    }

    /// Makes writes in order, stopping at the first failure, and returns the last one's answer.
    /// By then the cache shows each result, or the newer state behind a conflict.
    pub async fn write(&self, chain: impl IntoIterator<Item = Write>) -> Result<Written, Failure> {
        self.carry_out(&chain.into_iter().collect::<Vec<_>>()).await.1
    }

    /// Made before the write, which may be the last of its object.
    fn audit_entry(&self, write: &Write) -> Option<Entry> {
        let (audit, key) = (write.audit.as_ref()?, &write.key);
        let object = match &write.op {
            Op::Create(object) => {
                let mut object = object.clone();
                object["metadata"]["uid"] = "new".into();
                Any::parse(key.clone(), object.to_string().as_bytes()).ok()
            }
            _ => self.engine().object(key).cloned(),
        };
        Some(Entry::new(Utc::now(), self.service.role.to_string(), key, audit, object.as_ref()))
    }

    /// Starts a step in the trace of a cached object.
    pub fn span(&self, action: &str, key: &Key) -> Span {
        Span::start(self.service.bus.trace_of(key), action, key)
    }

    /// A write that makes an object for a request, or hands it to one, is in that request's trace.
    fn span_of(&self, write: &Write) -> Span {
        let (bus, key) = (&self.service.bus, &write.key);
        let owner = match &write.op {
            Op::Create(body) | Op::Patch(_, body) => TraceContext::of_owner(key, body, |other| bus.trace_of(other)),
            _ => None,
        };
        let own = bus.trace_of(key);
        let action = write.audit.as_ref().map_or(write.op.verb(), |audit| audit.action);
        Span::start(owner.map(|owner| owner.continued_by(own)).or(own), action, key)
    }

    /// Also returns how many of the writes succeeded.
    async fn carry_out(&self, chain: &[Write]) -> (usize, Result<Written, Failure>) {
        let (mut done, mut outdated, mut result) = (0, Vec::new(), Ok(Written::default()));
        let mut echo = CERTAIN_ECHO;
        // Writes to one plane go in one call, so that a pause cannot come between a check and what it guards.
        for writes in chain.chunk_by(|a, b| a.key.plane() == b.key.plane()) {
            let plane = writes[0].key.plane();
            let lane = self
                .writer
                .state()
                .lanes
                .entry(plane.clone())
                .or_insert_with(|| Arc::new(Semaphore::new(IN_FLIGHT)))
                .clone();
            let entries: Vec<Option<Entry>> = writes.iter().map(|write| self.audit_entry(write)).collect();
            let mut spans: Vec<Span> = writes.iter().map(|write| self.span_of(write)).collect();
            let traces: Vec<_> = spans.iter().map(Span::context).collect();
            let permit = lane.acquire().await;
            let call = writes.iter().map(|write| (write.key.clone(), write.op.clone())).collect();
            let mut outcome = self.service.bus.call_traced(&self.service.role, plane, &call, &traces).await;
            drop(permit);
            if let Some(failure) = &outcome.failure {
                spans.iter_mut().skip(outcome.done.len()).for_each(|span| span.fail(failure));
            }
            drop(spans);

            done += outcome.done.len();
            self.writer.writes.inc_by(outcome.done.len() as u64);
            for ((write, entry), written) in writes.iter().zip(entries).zip(&outcome.done) {
                let (old, new) = (superseded(write, true), written.version.as_ref());
                if old.is_some_and(|(_, old)| new.is_none_or(|new| old == Some(&new.resource_version))) {
                    echo = ECHO;
                }
                outdated.extend(old);
                if let Some(entry) = entry {
                    self.service.bus.audit(&self.service.role, &Entry { time: Utc::now(), ..entry }).await;
                }
            }
            match outcome.failure {
                None => result = Ok(outcome.done.pop().unwrap_or_default()),
                Some(failure) => {
                    if failure == Failure::Conflict {
                        self.writer.conflicts.inc();
                        outdated.extend(writes.get(outcome.done.len()).and_then(|write| superseded(write, false)));
                    } else {
                        self.writer.failures.inc();
                    }
                    (result, echo) = (Err(failure), ECHO);
                    break;
                }
            }
        }
        let caught_up = self.until(|engine| outdated.iter().all(|(key, old)| engine.resource_version(key) != *old));
        let _ = tokio::time::timeout(echo, caught_up).await;
        (done, result)
    }
}

/// The cached resourceVersion (`None` for absent) that a write has shown to be outdated, by success or by conflict.
fn superseded(write: &Write, succeeded: bool) -> Option<(&Key, Option<&str>)> {
    match &write.op {
        Op::Patch(version, _) | Op::Status(version, _) | Op::Delete(version) => {
            Some((&write.key, Some(&version.resource_version)))
        }
        Op::Confirm(version) if !succeeded => Some((&write.key, Some(&version.resource_version))),
        Op::Create(_) => Some((&write.key, None)),
        Op::ConfirmGone(_) if !succeeded => Some((&write.key, None)),
        _ => None,
    }
}
