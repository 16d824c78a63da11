//! The reconcile loop: it feeds state into the cache, plans the dirty tasks, and runs their writes and jobs.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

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

/// How many tasks are planned before the loop reads the state feed again. Without this limit, the tasks at the end of a
/// long backlog would be planned from a stale cache.
const BATCH: usize = 256;
/// How often old deletions and back-offs are forgotten.
const CLEANUP_INTERVAL: Duration = Duration::from_secs(60);

/// Runs a [`Planner`]. A task never runs twice at once. A slow task delays only the tasks that wait in the same
/// [`Lane`](berth_model::Lane), which is a work queue with a concurrency limit.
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

    /// Runs the loop. The cache always follows `updates`, but tasks are planned only while `is_active` returns true.
    ///
    /// `perform` runs a plan's job, and returns the delay after which to plan its task again, if any. Dropping the
    /// future that this method returns cancels every write and job.
    pub async fn run<Job: Future<Output = Option<Duration>>>(
        &self,
        updates: mpsc::Receiver<Update>,
        membership: watch::Receiver<Membership>,
        is_active: impl Fn(&Membership) -> bool,
        perform: impl Fn(P::Job) -> Job,
    ) -> anyhow::Result<()> {
        self.run_share(updates, membership, |membership, _| is_active(membership), perform).await
    }

    /// Like [`Self::run`], for replicas that share the work. This replica plans the tasks for which `is_own` returns
    /// true.
    pub async fn run_share<Job: Future<Output = Option<Duration>>>(
        &self,
        mut updates: mpsc::Receiver<Update>,
        mut membership: watch::Receiver<Membership>,
        is_own: impl Fn(&Membership, &P::Task) -> bool,
        perform: impl Fn(P::Job) -> Job,
    ) -> anyhow::Result<()> {
        let mut running = FuturesUnordered::new();
        // The running tasks, and whether each has become dirty meanwhile.
        let mut dirty_while_running: HashMap<P::Task, bool> = HashMap::new();
        let mut lanes = Lanes::default();
        // The tasks that are backing off after a failed write. They are requeued at once when an outage may have ended.
        let mut failed: HashSet<P::Task> = HashSet::new();
        let mut members = membership.borrow_and_update().clone();
        let (mut timers, mut received, mut last_cleanup) = (Timers::default(), Vec::new(), Instant::now());
        loop {
            tokio::select! {
                count = updates.recv_many(&mut received, 4 * BATCH) => {
                    anyhow::ensure!(count > 0, "the state feed has ended");
                    if self.apply_updates(received.drain(..)) {
                        failed.drain().for_each(|task| self.cache.engine().mark(task));
                    }
                }
                Some((task, recheck, has_failed)) = running.next() => {
                    if let Some(next) = lanes.assign(&task, None) {
                        self.cache.engine().mark(next);
                    }
                    if has_failed {
                        failed.insert(task.clone());
                    }
                    if dirty_while_running.remove(&task) == Some(true) {
                        self.cache.engine().mark(task);
                    } else {
                        timers.set(task, recheck);
                    }
                }
                changed = membership.changed() => {
                    changed.context("the heartbeats have ended")?;
                    members = membership.borrow_and_update().clone();
                    // This replica drops dirty tasks that belong to other replicas. Some of those may belong to it
                    // after the change, so requeue them.
                    self.cache.engine().resume();
                }
                () = self.cache.wake.notified() => {}
                () = tokio::time::sleep(timers.sleep(Utc::now())) => {}
            }
            let (now, mut engine) = (Utc::now(), self.cache.engine());
            timers.due(now).into_iter().for_each(|task| engine.mark(task));

            for _ in 0..BATCH {
                let Some(task) = engine.next_dirty() else { break };
                failed.remove(&task);
                if let Some(dirty) = dirty_while_running.get_mut(&task) {
                    *dirty = true;
                } else if !is_own(&members, &task) {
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
                        // Keep the timer of a task that waits in its lane, because the timer may be for an expiry,
                        // which must not wait. But drop a timer that is already due, which would cause a busy loop.
                        timers.set(task, plan.recheck.filter(|recheck| *recheck > now));
                        continue;
                    }
                    dirty_while_running.insert(task.clone(), false);
                    let job = plan.job.map(&perform);
                    running.push(IS_URGENT.scope(priority == Priority::Urgent, async move {
                        let mut delays =
                            join_all(plan.chains.into_iter().map(|chain| self.writer.attempt(chain))).await;
                        let has_failed = delays.iter().any(|delay| !delay.is_zero());
                        if let Some(job) = job {
                            delays.extend(Box::pin(job).await);
                        }
                        (task, delays.into_iter().map(|delay| Utc::now() + delay).chain(plan.recheck).min(), has_failed)
                    }));
                }
            }
            if engine.backlog() > 0 {
                self.cache.wake.notify_one();
            }
            if last_cleanup.elapsed() > CLEANUP_INTERVAL {
                last_cleanup = Instant::now();
                engine.forget_old_deletions(now);
                self.writer.drop_idle_backoffs();
            }
            self.backlog.set((engine.backlog() + lanes.waiting() + dirty_while_running.len()) as i64);
            self.cached.set(engine.size() as i64);
            let synced =
                engine.view(now).synced(&DnsLabel::platform()).map_err(|_| "waiting for the platform plane's state");
            let informed = members.informed.then_some(()).ok_or("listening for other replicas");
            self.service.health.set_ready(Health::STATE, synced.and(informed).map_err(String::from));
        }
    }

    /// Applies updates from the state feed to the cache. Returns whether an outage may have ended.
    fn apply_updates(&self, updates: impl Iterator<Item = Update>) -> bool {
        let (mut engine, mut outage_may_have_ended) = (self.cache.engine(), false);
        for update in updates {
            // A replay, or an update of a Plane object, may mean that an outage has ended. Reset the back-offs, or
            // writes that failed during it would wait for up to 30 seconds more.
            if matches!(&update, Update::Reset(_))
                || matches!(&update, Update::Change(Change::Present(object)) if object.key().kind() == Kind::Plane)
            {
                self.writer.reset_backoffs();
                outage_may_have_ended = true;
            }
            match update {
                Update::Reset(replay) => engine.reset(replay),
                Update::Change(change) => engine.apply(change),
                Update::Lost => engine.suspend(),
            }
        }
        self.cache.changed.send_replace(());
        outage_may_have_ended
    }
}
