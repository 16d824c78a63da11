//! The reconcile loop: it feeds state into the cache, plans the dirty tasks, and runs their writes and jobs.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Context as _;
use berth_bus::feed::Update;
use berth_model::{Change, DnsLabel, Engine, Failure, Key, Kind, Planner, Priority, View, Write, Written};
use chrono::Utc;
use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};

use crate::{
    Counter, Gauge, Health, Membership, Service, Span,
    cache::Cache,
    lanes::{IS_URGENT, Lanes},
    timers::Timers,
    writer::Writer,
};

/// How many tasks are planned before the loop reads the feed again. Without a bound, a long backlog would be planned
/// from ever older state.
const BATCH: usize = 256;
/// How often old deletions and back-offs are forgotten.
const CLEANUP_INTERVAL: Duration = Duration::from_secs(60);

/// Runs a [`Planner`]. A task never runs twice at once, and a slow task delays none outside its lane.
pub struct Controller<P: Planner> {
    service: Service,
    cache: Arc<Cache<P>>,
    writer: Writer<P>,
    plans: Counter,
    backlog: Gauge,
    cached: Gauge,
}

impl<P: Planner> Controller<P> {
    /// Starts with an empty cache.
    pub fn new(service: &Service, planner: P) -> Arc<Self> {
        let (health, cache) = (&service.health, Arc::new(Cache::new(planner)));
        Arc::new(Self {
            service: service.clone(),
            writer: Writer::new(service, cache.clone()),
            cache,
            plans: health.metric("plans", "Plans made"),
            backlog: health.metric("tasks", "Tasks that are dirty, waiting or running"),
            cached: health.metric("cached_objects", "Objects in the cache"),
        })
    }

    /// Reads the cache as it is now. Unlike a plan's reads, these do not cause a task to be planned again.
    pub fn read<T>(&self, read: impl FnOnce(&View<P::Term>) -> T) -> T {
        read(&self.cache.engine().view(Utc::now()))
    }

    /// Changes the cache, or marks a task as dirty, from outside the loop.
    pub fn update(&self, update: impl FnOnce(&mut Engine<P>)) {
        self.cache.update(update);
    }

    /// Resolves once the cache meets a condition. It is checked now, and after each update from the state feed.
    pub async fn until(&self, condition: impl Fn(&Engine<P>) -> bool) {
        self.cache.until(condition).await;
    }

    /// Makes writes in order, stopping at the first failure, and returns the last one's answer.
    ///
    /// It then waits a bounded time until the cache shows each result, or the newer state that caused a conflict. So
    /// the caller's next read normally sees its own write. In a job, the writes are as urgent as the job's plan.
    pub async fn write(&self, chain: impl IntoIterator<Item = Write>) -> Result<Written, Failure> {
        self.writer.execute(&chain.into_iter().collect::<Vec<_>>()).await.1
    }

    /// Starts a span in the trace of a cached object.
    pub fn span(&self, action: &str, key: &Key) -> Span {
        Span::start(self.service.bus.trace_of(key), action, key)
    }

    /// Runs the loop. The cache always follows `updates`, but tasks are planned only while `is_active` holds.
    ///
    /// `perform` runs a plan's job, and returns the delay after which to plan its task again, if any. Dropping the
    /// future cancels every write and job.
    pub async fn run<Job: Future<Output = Option<Duration>>>(
        &self,
        mut updates: mpsc::Receiver<Update>,
        mut membership: watch::Receiver<Membership>,
        is_active: impl Fn(&Membership) -> bool,
        perform: impl Fn(P::Job) -> Job,
    ) -> anyhow::Result<()> {
        let mut running = FuturesUnordered::new();
        // The running tasks, and whether each has become dirty meanwhile.
        let mut busy: HashMap<P::Task, bool> = HashMap::new();
        let mut lanes = Lanes::default();
        let (mut timers, mut received, mut last_cleanup) = (Timers::default(), Vec::new(), Instant::now());
        loop {
            tokio::select! {
                count = updates.recv_many(&mut received, 4 * BATCH) => {
                    anyhow::ensure!(count > 0, "the state feed has ended");
                    self.apply_updates(received.drain(..));
                }
                Some((task, recheck)) = running.next() => {
                    if let Some(next) = lanes.assign(&task, None) {
                        self.cache.engine().mark(next);
                    }
                    if busy.remove(&task) == Some(true) {
                        self.cache.engine().mark(task);
                    } else {
                        timers.set(task, recheck);
                    }
                }
                changed = membership.changed() => changed.context("the heartbeats have ended")?,
                () = self.cache.wake.notified() => {}
                () = tokio::time::sleep(timers.sleep(Utc::now())) => {}
            }
            let (now, mut engine) = (Utc::now(), self.cache.engine());
            timers.due(now).into_iter().for_each(|task| engine.mark(task));
            let active = is_active(&membership.borrow());
            for _ in 0..BATCH {
                let Some(task) = engine.next_dirty() else { break };
                if let Some(dirty) = busy.get_mut(&task) {
                    *dirty = true;
                } else if !active {
                    lanes.assign(&task, None).into_iter().for_each(|next| engine.mark(next));
                    engine.defer(task);
                } else {
                    self.plans.inc();
                    let plan = engine.plan(&task, now);
                    let priority = engine.priority(&task, &plan, now);
                    let lane = if let Priority::Queued(lane) = &priority { Some(lane) } else { None };
                    lanes.assign(&task, lane).into_iter().for_each(|next| engine.mark(next));
                    if plan.is_idle() {
                        timers.set(task, plan.recheck);
                        continue;
                    }
                    if lanes.is_waiting(&task) {
                        // Its timer still runs, since it may be for an expiry. One that is due would only spin.
                        timers.set(task, plan.recheck.filter(|recheck| *recheck > now));
                        continue;
                    }
                    busy.insert(task.clone(), false);
                    let job = plan.job.map(&perform);
                    running.push(IS_URGENT.scope(priority == Priority::Urgent, async move {
                        let mut delays =
                            join_all(plan.chains.into_iter().map(|chain| self.writer.attempt(chain))).await;
                        if let Some(job) = job {
                            delays.extend(Box::pin(job).await);
                        }
                        (task, delays.into_iter().map(|delay| Utc::now() + delay).chain(plan.recheck).min())
                    }));
                }
            }
            // A standby drops its dirty tasks, so a new leader must plan them all.
            if active {
                engine.resume();
            }
            if engine.backlog() > 0 {
                self.cache.wake.notify_one();
            }
            if last_cleanup.elapsed() > CLEANUP_INTERVAL {
                last_cleanup = Instant::now();
                engine.tidy(now);
                self.writer.drop_idle_backoffs();
            }
            self.backlog.set((engine.backlog() + lanes.waiting() + busy.len()) as i64);
            self.cached.set(engine.size() as i64);
            let synced =
                engine.view(now).synced(&DnsLabel::platform()).map_err(|_| "waiting for the platform plane's state");
            let informed = membership.borrow().informed.then_some(()).ok_or("listening for other replicas");
            self.service.health.set_ready(Health::STATE, synced.and(informed).map_err(String::from));
        }
    }

    fn apply_updates(&self, updates: impl Iterator<Item = Update>) {
        let mut engine = self.cache.engine();
        for update in updates {
            // A replay, or an update of a Plane object, may mean that an outage has ended. Reset the back-offs, or
            // writes that failed during it would wait for up to 30 seconds more.
            if matches!(&update, Update::Reset(_))
                || matches!(&update, Update::Change(Change::Present(object)) if object.key().kind() == Kind::Plane)
            {
                self.writer.reset_backoffs();
            }
            match update {
                Update::Reset(replay) => engine.reset(replay),
                Update::Change(change) => engine.apply(change),
                Update::Lost => engine.suspend(),
            }
        }
        self.cache.changed.send_replace(());
    }
}
