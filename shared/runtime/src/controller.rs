//! The loop around a planner: take in state, plan what is dirty, carry the plans out.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Context as _;
use berth_bus::feed::Update;
use berth_model::{Change, Engine, Kind, Label, Planner, Time, View};
use chrono::Utc;
use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::{
    sync::{Notify, mpsc, watch},
    time::Instant,
};

use crate::{Counter, Gauge, Health, Service, Standing, writer::Writer};

/// How many tasks are planned before the loop looks for news again.
const BATCH: usize = 256;
/// Timers follow the wall clock, which can jump, so the loop never sleeps for longer.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const TIDY: Duration = Duration::from_secs(60);

/// A planner at work.
pub struct Controller<P: Planner> {
    pub(crate) service: Service,
    engine: Mutex<Engine<P>>,
    pub(crate) writer: Writer,
    /// Changes whenever the cache does.
    pub(crate) news: watch::Sender<()>,
    nudge: Notify,
    plans: Counter,
    backlog: Gauge,
    cached: Gauge,
}

impl<P: Planner> Controller<P> {
    /// Starts with an empty cache.
    pub fn new(service: &Service, planner: P) -> Arc<Self> {
        let health = &service.health;
        Arc::new(Self {
            service: service.clone(),
            engine: Mutex::new(Engine::new(planner)),
            writer: Writer::new(health),
            news: watch::Sender::new(()),
            nudge: Notify::new(),
            plans: health.metric("plans", "Plans made"),
            backlog: health.metric("tasks", "Tasks that are dirty or running"),
            cached: health.metric("cached_objects", "Objects in the cache"),
        })
    }

    pub(crate) fn engine(&self) -> MutexGuard<'_, Engine<P>> {
        self.engine.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Looks at the cache as it is now.
    pub fn read<T>(&self, read: impl FnOnce(&View<P::Term>) -> T) -> T {
        read(&self.engine().view(Utc::now()))
    }

    /// Changes the cache or marks a task from outside the loop.
    pub fn update(&self, update: impl FnOnce(&mut Engine<P>)) {
        update(&mut self.engine());
        self.nudge.notify_one();
    }

    /// Resolves once the cache meets a condition.
    pub async fn until(&self, condition: impl Fn(&Engine<P>) -> bool) {
        let mut news = self.news.subscribe();
        while !condition(&self.engine()) && news.changed().await.is_ok() {}
    }

    /// Plans for as long as `is_active` holds. `perform` does a job, and says when to plan its task again.
    /// Dropping the future stops every write and job.
    pub async fn run<Job: Future<Output = Option<Duration>>>(
        &self,
        mut updates: mpsc::Receiver<Update>,
        mut standing: watch::Receiver<Standing>,
        is_active: impl Fn(&Standing) -> bool,
        perform: impl Fn(P::Job) -> Job,
    ) -> anyhow::Result<()> {
        let mut running = FuturesUnordered::new();
        // The running tasks, and whether each has become dirty meanwhile.
        let mut busy: HashMap<P::Task, bool> = HashMap::new();
        let (mut timers, mut received, mut tidied) = (Timers::default(), Vec::new(), Instant::now());
        loop {
            tokio::select! {
                count = updates.recv_many(&mut received, 4 * BATCH) => {
                    anyhow::ensure!(count > 0, "the state feed has ended");
                    self.take_in(received.drain(..));
                }
                Some((task, recheck)) = running.next() => {
                    if busy.remove(&task) == Some(true) {
                        self.engine().mark(task);
                    } else {
                        timers.set(task, recheck);
                    }
                }
                changed = standing.changed() => changed.context("the heartbeats have ended")?,
                () = self.nudge.notified() => {}
                () = tokio::time::sleep(timers.sleep(Utc::now())) => {}
            }
            let (now, mut engine) = (Utc::now(), self.engine());
            timers.due(now).into_iter().for_each(|task| engine.mark(task));
            let active = is_active(&standing.borrow());
            for _ in 0..BATCH {
                let Some(task) = engine.next_dirty() else { break };
                if let Some(dirty) = busy.get_mut(&task) {
                    *dirty = true;
                } else if !active {
                    engine.defer(task);
                } else {
                    self.plans.inc();
                    let plan = engine.plan(&task, now);
                    if plan.is_idle() {
                        timers.set(task, plan.recheck);
                        continue;
                    }
                    busy.insert(task.clone(), false);
                    let job = plan.job.map(&perform);
                    running.push(async move {
                        let mut delays = join_all(plan.chains.into_iter().map(|chain| self.attempt(chain))).await;
                        if let Some(job) = job {
                            delays.extend(Box::pin(job).await);
                        }
                        (task, delays.into_iter().map(|delay| Utc::now() + delay).chain(plan.recheck).min())
                    });
                }
            }
            if active {
                engine.resume();
            }
            if engine.backlog() > 0 {
                self.nudge.notify_one();
            }
            if tidied.elapsed() > TIDY {
                tidied = Instant::now();
                engine.tidy(now);
                self.writer.tidy();
            }
            self.backlog.set((engine.backlog() + busy.len()) as i64);
            self.cached.set(engine.size() as i64);
            let synced =
                engine.view(now).synced(&Label::platform()).map_err(|_| "waiting for the platform plane's state");
            let informed = standing.borrow().informed.then_some(()).ok_or("listening for other replicas");
            self.service.health.set_ready(Health::STATE, synced.and(informed).map_err(String::from));
        }
    }

    fn take_in(&self, updates: impl Iterator<Item = Update>) {
        let mut engine = self.engine();
        for update in updates {
            // What failed during an outage is tried at once when the outage ends.
            if matches!(&update, Update::Reset(_))
                || matches!(&update, Update::Change(Change::Present(object)) if object.key().kind() == Kind::Plane)
            {
                self.writer.forgive();
            }
            match update {
                Update::Reset(replay) => engine.reset(replay),
                Update::Change(change) => engine.apply(change),
                Update::Lost => engine.suspend(),
            }
        }
        self.news.send_replace(());
    }
}

/// At most one timer for each task.
struct Timers<Task> {
    by_time: BTreeMap<(Time, u64), Task>,
    by_task: HashMap<Task, (Time, u64)>,
    count: u64,
}

impl<Task> Default for Timers<Task> {
    fn default() -> Self {
        Self { by_time: BTreeMap::new(), by_task: HashMap::new(), count: 0 }
    }
}

impl<Task: Clone + Eq + std::hash::Hash> Timers<Task> {
    fn set(&mut self, task: Task, time: Option<Time>) {
        if let Some(old) = self.by_task.remove(&task) {
            self.by_time.remove(&old);
        }
        if let Some(time) = time {
            self.count += 1;
            self.by_task.insert(task.clone(), (time, self.count));
            self.by_time.insert((time, self.count), task);
        }
    }

    fn sleep(&self, now: Time) -> Duration {
        let next = self.by_time.keys().next().map(|(time, _)| (*time - now).to_std().unwrap_or_default());
        next.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP)
    }

    fn due(&mut self, now: Time) -> Vec<Task> {
        let mut due = Vec::new();
        while let Some(first) = self.by_time.first_entry().filter(|first| first.key().0 <= now) {
            let task = first.remove();
            self.by_task.remove(&task);
            due.push(task);
        }
        due
    }
}
