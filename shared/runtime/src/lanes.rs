//! Implements a plan's [`berth_model::Priority`]. It keeps the lanes, which are first-in, first-out work queues with a
//! concurrency limit each, and tells the writer which work is urgent.

use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
};

use berth_model::Lane;

tokio::task_local! {
    /// Set while a plan's writes and its job are polled, so that each write that a job makes is as urgent as its plan.
    pub(crate) static IS_URGENT: bool;
}

/// Whether the calling code runs as part of an urgent plan.
pub(crate) fn is_urgent() -> bool {
    IS_URGENT.try_with(|is_urgent| *is_urgent).unwrap_or(false)
}

/// The tasks that run or wait in each lane. A task is in at most one.
pub(crate) struct Lanes<Task> {
    queues: HashMap<Lane, Queue<Task>>,
    /// Each task's lane and ticket. Tickets are numbered in order of arrival.
    positions: HashMap<Task, (Lane, u64)>,
    last_ticket: u64,
}

struct Queue<Task> {
    /// How many of the lane's tasks hold a slot, and so may run. It is at most the lane's concurrency limit.
    admitted: usize,
    /// The tasks that are waiting, by ticket.
    waiting: BTreeMap<u64, Task>,
}

impl<Task> Default for Lanes<Task> {
    fn default() -> Self {
        Self { queues: HashMap::new(), positions: HashMap::new(), last_ticket: 0 }
    }
}

impl<Task: Clone + Eq + Hash> Lanes<Task> {
    /// Moves a task to the end of a lane or, for `None`, out of its lane. A task that is already in the given lane
    /// keeps its position.
    ///
    /// If this frees a slot in the task's old lane, returns the waiting task that gets the slot. The caller must plan
    /// that task.
    pub fn assign(&mut self, task: &Task, lane: Option<&Lane>) -> Option<Task> {
        if self.positions.get(task).map(|(own, _)| own) == lane {
            return None;
        }
        let next = self.leave(task);
        if let Some(lane) = lane {
            self.last_ticket += 1;
            self.positions.insert(task.clone(), (lane.clone(), self.last_ticket));
            let queue = self.queues.entry(lane.clone()).or_insert(Queue { admitted: 0, waiting: BTreeMap::new() });
            if queue.admitted < lane.width.max(1) {
                queue.admitted += 1;
            } else {
                queue.waiting.insert(self.last_ticket, task.clone());
            }
        }
        next
    }

    fn leave(&mut self, task: &Task) -> Option<Task> {
        let (lane, ticket) = self.positions.remove(task)?;
        let queue = self.queues.get_mut(&lane)?;
        if queue.waiting.remove(&ticket).is_some() {
            return None;
        }
        if let Some((_, next)) = queue.waiting.pop_first() {
            return Some(next);
        }
        queue.admitted -= 1;
        if queue.admitted == 0 {
            self.queues.remove(&lane);
        }
        None
    }

    /// Whether a task is in a lane and is still waiting for a slot.
    pub fn is_waiting(&self, task: &Task) -> bool {
        self.positions.get(task).is_some_and(|(lane, ticket)| self.queues[lane].waiting.contains_key(ticket))
    }

    /// How many tasks wait, in all lanes.
    pub fn waiting(&self) -> usize {
        self.queues.values().map(|queue| queue.waiting.len()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Compares `Lanes` with a simple model: one list for each lane, in which the first `width` tasks hold a slot.
    #[test]
    fn turns_go_in_order_of_arrival_and_none_is_lost() {
        let all = [1, 3].map(|width| Lane { name: "lane".into(), width });
        let (mut lanes, mut model) = (Lanes::default(), [Vec::<u8>::new(), Vec::new()]);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let (task, wanted) = (random.u8(..10), random.usize(..3));
            let mut next = None;
            for (index, list) in model.iter_mut().enumerate() {
                match list.iter().position(|other| *other == task) {
                    None if index == wanted => list.push(task),
                    Some(place) if index != wanted => {
                        next = list.get(all[index].width).copied().filter(|_| place < all[index].width);
                        list.remove(place);
                    }
                    _ => {}
                }
            }
            assert_eq!(lanes.assign(&task, all.get(wanted)), next);
            let waiting: Vec<&u8> =
                model.iter().zip(&all).flat_map(|(list, lane)| list.iter().skip(lane.width)).collect();
            assert!((0..10).all(|task| lanes.is_waiting(&task) == waiting.contains(&&task)));
            assert_eq!(lanes.waiting(), waiting.len());
        }
        (0..10).for_each(|task| _ = lanes.assign(&task, None));
        assert!(lanes.queues.is_empty() && lanes.positions.is_empty());
    }
}
