//! Runs the real planners on a [`World`] until nothing moves.

use std::collections::HashMap;

use anyhow::bail;
use berth_model::{Change, Engine, Kind, Planner, Time};
use chrono::TimeDelta;

use super::{workers, world::World};

/// The services report a wait only after two seconds. What lies further ahead, such as an expiry, is not predicted.
const HORIZON: TimeDelta = TimeDelta::seconds(3);
/// Far more rounds than any chain of decisions has links.
const MOST_ROUNDS: usize = 2000;

trait Service {
    /// Plans the tasks that are dirty or due, and makes their writes. Returns whether there were any such tasks.
    fn round(&mut self, world: &mut World) -> bool;
    fn next_timer(&self) -> Option<Time>;
}

struct Running<P: Planner> {
    engine: Engine<P>,
    /// How much of the world's log it has taken in.
    heard: usize,
    timers: HashMap<P::Task, Time>,
}

fn running<P: Planner>(planner: P) -> Box<dyn Service> {
    Box::new(Running { engine: Engine::new(planner), heard: 0, timers: HashMap::new() })
}

impl<P: Planner> Running<P> {
    fn catch_up(&mut self, world: &World) {
        for change in &world.log[std::mem::replace(&mut self.heard, world.log.len())..] {
            let kind = match change {
                Change::Present(object) => object.key().kind(),
                Change::Deleted(key, _) | Change::Garbled(key) => key.kind(),
            };
            if kind == Kind::Plane || P::READS.contains(&kind) {
                self.engine.apply(change.clone());
            }
        }
    }
}

impl<P: Planner> Service for Running<P> {
    fn round(&mut self, world: &mut World) -> bool {
        self.catch_up(world);
        self.timers.extract_if(|_, due| *due <= world.now).for_each(|(task, _)| self.engine.mark(task));
        let backlog = self.engine.backlog();
        for _ in 0..backlog {
            let Some(task) = self.engine.next_dirty() else { break };
            let plan = self.engine.plan(&task, world.now);
            self.timers.remove(&task);
            self.timers.extend(plan.recheck.filter(|due| *due > world.now).map(|due| (task.clone(), due)));
            if plan.job.is_some() {
                world
                    .notes
                    .insert("Helm charts are not rendered here, so what waits for one is shown as waiting".into());
            }
            for chain in &plan.chains {
                _ = chain.iter().all(|write| world.write(write));
            }
            if self.heard < world.log.len() {
                self.engine.mark(task);
                self.catch_up(world);
            }
        }
        backlog > 0
    }

    fn next_timer(&self) -> Option<Time> {
        self.timers.values().min().copied()
    }
}

pub struct Services(Vec<Box<dyn Service>>);

impl Services {
    pub fn new() -> Self {
        Self(vec![
            running(berth_scheduler::Scheduler),
            running(berth_access_granter::Granter),
            running(berth_tenancy::Tenancy),
        ])
    }

    pub fn settle(&mut self, world: &mut World) -> anyhow::Result<()> {
        let end = world.now + HORIZON;
        for _ in 0..MOST_ROUNDS {
            let busy = self.0.iter_mut().map(|service| service.round(world)).filter(|is_busy| *is_busy).count();
            if busy > 0 || workers::round(world) {
                continue;
            }
            match self.0.iter().filter_map(|service| service.next_timer()).min().filter(|due| *due <= end) {
                Some(due) => world.now = due,
                None => return Ok(()),
            }
        }
        bail!("the planners do not come to rest on this state, so nothing can be predicted")
    }
}
