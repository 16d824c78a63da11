//! Limits how many driver operations a worker runs at once. Each operation needs a *slot*. These rules keep operations
//! that hang from blocking the others:
//!
//! - Each kind of [`Work`] has its own slots. Within each kind, retries after a timeout have separate slots.
//! - ProviderConfigs take turns at getting a free slot, so a long queue for one does not starve the others.
//! - An operation that takes very long releases its slot and keeps running. A second limit, for each ProviderConfig,
//!   keeps a driver that always hangs from filling the host.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};

use crate::plan::progress::{OPERATIONS_PER_SLOT, Work};

/// The operations that compete for the same slots.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Queue {
    pub work: Work,
    /// Whether the cluster's last operation ran into its timeout.
    pub has_hung: bool,
}

#[derive(PartialEq, Eq, Hash)]
enum Limit {
    /// The queue's slots.
    Slots,
    /// How many operations the ProviderConfig with this name may have, with or without a slot.
    Operations(String),
    /// Lets only one of this ProviderConfig's operations at a time wait for a slot, so that ProviderConfigs take turns.
    Turn(String),
}

pub(crate) struct Slots {
    concurrency: usize,
    limits: Mutex<HashMap<(Queue, Limit), Arc<Semaphore>>>,
    /// Each [`Slot`] holds a clone, so the reference count says how many operations are running.
    running: Arc<()>,
}

/// The right to run one operation.
pub(crate) struct Slot {
    slot: Option<OwnedSemaphorePermit>,
    _operation: OwnedSemaphorePermit,
    _running: Arc<()>,
}

impl Slot {
    /// Releases the slot for another operation, while this operation keeps running.
    pub fn give_up(&mut self) {
        drop(self.slot.take());
    }
}

impl Slots {
    pub fn new(concurrency: usize) -> Self {
        Self { concurrency, limits: Mutex::default(), running: Arc::default() }
    }

    /// Waits for a slot for an operation of the ProviderConfig with this name.
    pub async fn acquire(&self, queue: Queue, config: &str) -> Result<Slot, AcquireError> {
        let slots = if queue.has_hung { self.concurrency.div_ceil(2) } else { self.concurrency };
        let permit = |limit: Limit, size: usize| {
            let mut limits = self.limits.lock().unwrap_or_else(PoisonError::into_inner);
            limits.entry((queue, limit)).or_insert_with(|| Semaphore::new(size).into()).clone().acquire_owned()
        };
        let operation = permit(Limit::Operations(config.into()), slots * OPERATIONS_PER_SLOT).await?;
        let _turn = permit(Limit::Turn(config.into()), 1).await?;
        let slot = permit(Limit::Slots, slots).await?;
        Ok(Slot { slot: Some(slot), _operation: operation, _running: self.running.clone() })
    }

    /// How many operations run, with or without a slot.
    pub fn running(&self) -> usize {
        Arc::strong_count(&self.running) - 1
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const CREATE: Queue = Queue { work: Work::Create, has_hung: false };

    fn at_once(slots: &Slots, queue: Queue, config: &str) -> Option<Slot> {
        slots.acquire(queue, config).now_or_never().map(Result::unwrap)
    }

    #[test]
    fn no_kind_of_work_takes_the_slots_of_another() {
        let (slots, mut held) = (Slots::new(1), Vec::new());
        for work in [Work::Repair, Work::Remove, Work::Update, Work::Create] {
            for queue in [true, false].map(|has_hung| Queue { work, has_hung }) {
                held.push(at_once(&slots, queue, "a").unwrap());
                assert!(at_once(&slots, queue, "b").is_none());
            }
        }
        assert_eq!(slots.running(), held.len());
    }

    #[test]
    fn a_driver_that_always_hangs_is_bounded_and_leaves_the_slots_to_others() {
        let slots = Slots::new(2);
        let hang = || {
            let mut slot = at_once(&slots, CREATE, "hanging")?;
            slot.give_up();
            Some(slot)
        };
        let hung: Vec<Slot> = std::iter::from_fn(hang).take(100).collect();
        assert_eq!(hung.len(), 2 * OPERATIONS_PER_SLOT);
        assert!(at_once(&slots, CREATE, "sound").is_some());
    }

    #[test]
    fn provider_configs_take_turns() {
        let slots = Slots::new(1);
        let running = at_once(&slots, CREATE, "a");
        let mut waiting = ["a", "a", "b"].map(|config| Box::pin(slots.acquire(CREATE, config)));
        assert!(waiting.iter_mut().all(|slot| slot.now_or_never().is_none()));
        drop(running);
        assert!(waiting[0].as_mut().now_or_never().is_some());
        assert!(waiting[1].as_mut().now_or_never().is_none());
        assert!(waiting[2].as_mut().now_or_never().is_some());
    }
}
