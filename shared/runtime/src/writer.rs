//! Sends writes to the planes' watchers, and waits until the cache shows their results.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use berth_bus::calls::Answer;
use berth_model::{
    Any, DnsLabel, Failure, Key, Op, Planner, Write, Written,
    audit::{Entry, Record},
    json::ObjectMutExt,
    trace::TraceContext,
};
use chrono::Utc;
use tokio::sync::Semaphore;

use crate::{Backoff, Counter, Service, Span, cache::Cache, lanes::is_urgent};

/// The most calls in flight to one plane. The limit is per plane, so an unresponsive plane delays no other.
const IN_FLIGHT: usize = 64;
/// How long a task waits for the cache to show its write, if the write may not have changed the object. Planning again
/// before the cache has caught up would repeat the write. The wait is short, because no update may ever arrive.
const SHORT_CACHE_WAIT: Duration = Duration::from_secs(2);
/// How long a task waits for the cache to show its write, if the plane has returned a new resourceVersion, so that an
/// update is certain to arrive. A plan made without that update could create a second cluster for one request.
const LONG_CACHE_WAIT: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

pub(crate) struct Writer<P: Planner> {
    service: Service,
    cache: Arc<Cache<P>>,
    normal: Mutex<State>,
    /// Urgent writes have separate concurrency limits and back-offs, so that normal writes never delay them.
    urgent: Mutex<State>,
    writes: Counter,
    conflicts: Counter,
    failures: Counter,
}

#[derive(Default)]
struct State {
    /// The concurrency limit of each plane.
    limits: HashMap<DnsLabel, Arc<Semaphore>>,
    /// Back-off is per object, not per task, so one refused write does not slow the other chains of its plan.
    backoffs: HashMap<Key, Backoff>,
}

impl<P: Planner> Writer<P> {
    pub fn new(service: &Service, cache: Arc<Cache<P>>) -> Self {
        let health = &service.health;
        Self {
            service: service.clone(),
            cache,
            normal: Mutex::default(),
            urgent: Mutex::default(),
            writes: health.metric("operations", "Operations that a plane carried out"),
            conflicts: health.metric("conflicts", "Operations that were based on outdated state"),
            failures: health.metric("failures", "Operations that were refused or not answered"),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        let state = if is_urgent() { &self.urgent } else { &self.normal };
        state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn retain_backoffs(&self, keep: impl Fn(&Backoff) -> bool) {
        for state in [&self.normal, &self.urgent] {
            state.lock().unwrap_or_else(PoisonError::into_inner).backoffs.retain(|_, backoff| keep(backoff));
        }
    }

    pub fn reset_backoffs(&self) {
        self.retain_backoffs(|_| false);
    }

    /// Frees the back-offs of objects that nobody is trying to write any more.
    pub fn drop_idle_backoffs(&self) {
        self.retain_backoffs(|backoff| !backoff.is_idle());
    }

    /// Makes a chain's writes, unless one of its objects is backing off. Returns the delay before its task is planned
    /// again.
    pub async fn attempt(&self, chain: Vec<Write>) -> Duration {
        let delay = chain.iter().filter_map(|write| self.state().backoffs.get(&write.key)?.remaining()).max();
        if let Some(remaining) = delay {
            return remaining;
        }
        let record_refusal = |write: &Write, refusal: Option<&str>| {
            self.cache.update(|engine| write.on_behalf_of.iter().for_each(|key| engine.set_refusal(key, refusal)))
        };
        let (done, result) = self.execute(&chain).await;
        chain[..done].iter().for_each(|write| record_refusal(write, None));
        match (result, chain.get(done)) {
            (Err(failure @ (Failure::Refused(_) | Failure::Away(_))), Some(failed)) => {
                tracing::warn!(plane = %failed.key.plane(), "cannot write {}: {failure}", failed.key);
                if let Failure::Refused(refusal) = &failure {
                    record_refusal(failed, Some(refusal));
                }
                self.state()
                    .backoffs
                    .entry(failed.key.clone())
                    .or_insert_with(|| Backoff::new(FIRST_RETRY, LONGEST_RETRY))
                    .fail()
            }
            _ => {
                chain[..done].iter().for_each(|write| _ = self.state().backoffs.remove(&write.key));
                Duration::ZERO
            }
        }
    }

    /// The audit record to send to the watcher with a write. Its id is left empty, because the watcher assigns it.
    fn audit_record(&self, write: &Write) -> Option<Record> {
        let (audit, key) = (write.audit.as_ref()?, &write.key);
        let object = match &write.op {
            Op::Create(object) => {
                let mut object = object.clone();
                // The object has no uid until it is created, and `Any::parse` requires one.
                object.set_uid("new");
                Any::parse(key.clone(), object.to_string().as_bytes()).ok()
            }
            _ => self.cache.engine().object(key).cloned(),
        };
        let entry = Entry::new(Utc::now(), self.service.role.to_string(), key, audit, object.as_ref());
        let mut record = Record::new(String::new(), entry);
        record.details =
            object.map(|object| berth_model::audit::Details::of(audit.action, &object)).unwrap_or_default();
        Some(record)
    }

    /// Starts the span for a write. A write that creates an object for a request, or binds an object to a request,
    /// belongs to that request's trace. Any other write belongs to the trace of the written object.
    fn span_of(&self, write: &Write) -> Span {
        let (bus, key) = (&self.service.bus, &write.key);
        let owner = match &write.op {
            Op::Create(body) | Op::Patch(_, body) => TraceContext::of_owner(key, body, |other| bus.trace_of(other)),
            _ => None,
        };
        let own = bus.trace_of(key);
        let action = write.audit.as_ref().map_or(write.op.verb(), |audit| audit.action);
        Span::start(owner.map(|owner| owner.or_latest_in_trace(own)).or(own), action, key)
    }

    /// Makes the writes without regard to back-off. Returns how many succeeded, and the last answer.
    pub async fn execute(&self, chain: &[Write]) -> (usize, Result<Written, Failure>) {
        let (mut done, mut outdated, mut result) = (0, Vec::new(), Ok(Written::default()));
        let mut cache_wait = LONG_CACHE_WAIT;
        // Consecutive writes to one plane go in one call. Otherwise this process could be paused between a `Confirm`
        // and the write that it guards, and then act on a check that is long out of date.
        for writes in chain.chunk_by(|a, b| a.key.plane() == b.key.plane()) {
            let plane = writes[0].key.plane();
            let limit =
                self.state().limits.entry(plane.clone()).or_insert_with(|| Arc::new(Semaphore::new(IN_FLIGHT))).clone();
            let records: Vec<Option<Record>> = writes.iter().map(|write| self.audit_record(write)).collect();
            let mut spans: Vec<Span> = writes.iter().map(|write| self.span_of(write)).collect();
            let traces: Vec<_> = spans.iter().map(Span::context).collect();
            let permit = limit.acquire().await;
            let call = writes.iter().map(|write| (write.key.clone(), write.op.clone())).collect();
            let Answer { mut outcome, is_recorded, .. } =
                self.service.bus.send_call(&self.service.role, plane, &call, &traces, &records, is_urgent()).await;
            drop(permit);
            if let Some(failure) = &outcome.failure {
                spans.iter_mut().skip(outcome.done.len()).for_each(|span| span.fail(failure));
            }
            drop(spans);

            done += outcome.done.len();
            self.writes.inc_by(outcome.done.len() as u64);
            for ((write, record), written) in writes.iter().zip(records).zip(&outcome.done) {
                let (old, new) = (stale_version(write, true), written.version.as_ref());
                // Wait only briefly if the write changed nothing or its answer has no version, because the cache may
                // then never get an update.
                if old.is_some_and(|(_, old)| new.is_none_or(|new| old == Some(&new.resource_version))) {
                    cache_wait = SHORT_CACHE_WAIT;
                }
                outdated.extend(old);
                match record.map(|record| record.entry) {
                    Some(entry) if is_recorded => tracing::info!(plane = entry.plane, "{entry}"),
                    // A watcher of an older release does not store audit records, so store the entry from here.
                    Some(entry) => self.service.bus.audit(&self.service.role, &entry).await,
                    None => {}
                }
            }
            match outcome.failure {
                None => result = Ok(outcome.done.pop().unwrap_or_default()),
                Some(failure) => {
                    if failure == Failure::Conflict {
                        self.conflicts.inc();
                        outdated.extend(writes.get(outcome.done.len()).and_then(|write| stale_version(write, false)));
                    } else {
                        self.failures.inc();
                    }
                    (result, cache_wait) = (Err(failure), SHORT_CACHE_WAIT);
                    break;
                }
            }
        }
        let caught_up =
            self.cache.until(|engine| outdated.iter().all(|(key, old)| engine.resource_version(key) != *old));
        let _ = tokio::time::timeout(cache_wait, caught_up).await;
        (done, result)
    }
}

/// The cached resourceVersion (`None` for an absent object) that is known to be stale, because this write has succeeded
/// or has failed with a conflict. The writer waits until the cache holds a different one.
fn stale_version(write: &Write, succeeded: bool) -> Option<(&Key, Option<&str>)> {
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
