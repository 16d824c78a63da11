//! The engine, shared between the controller's loop and the writes and jobs that it has started.

use std::sync::{Mutex, MutexGuard, PoisonError};

use berth_model::{Engine, Planner};
use tokio::sync::{Notify, watch};

pub(crate) struct Cache<P: Planner> {
    engine: Mutex<Engine<P>>,
    /// Signalled after each batch of updates from the state feed.
    pub changed: watch::Sender<()>,
    /// Wakes the controller's loop, because tasks may be dirty.
    pub wake: Notify,
}

impl<P: Planner> Cache<P> {
    pub fn new(planner: P) -> Self {
        Self { engine: Mutex::new(Engine::new(planner)), changed: watch::Sender::new(()), wake: Notify::new() }
    }

    pub fn engine(&self) -> MutexGuard<'_, Engine<P>> {
        self.engine.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn update(&self, update: impl FnOnce(&mut Engine<P>)) {
        update(&mut self.engine());
        self.wake.notify_one();
    }

    pub async fn until(&self, condition: impl Fn(&Engine<P>) -> bool) {
        let mut changed = self.changed.subscribe();
        while !condition(&self.engine()) && changed.changed().await.is_ok() {}
    }
}
