//! When to plan tasks again.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use berth_model::Time;

/// The longest time between checks of the timers. They follow the wall clock, which can jump, for example when a laptop
/// resumes. This limit bounds how late a timer then fires.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// At most one timer for each task.
pub(crate) struct Timers<Task> {
    by_time: BTreeMap<(Time, u64), Task>,
    by_task: HashMap<Task, (Time, u64)>,
    /// A serial number that makes the keys in `by_time` unique when two timers have the same time.
    serial: u64,
}

impl<Task> Default for Timers<Task> {
    fn default() -> Self {
        Self { by_time: BTreeMap::new(), by_task: HashMap::new(), serial: 0 }
    }
}

impl<Task: Clone + Eq + std::hash::Hash> Timers<Task> {
    /// Replaces the task's timer, or cancels it for `None`.
    pub fn set(&mut self, task: Task, time: Option<Time>) {
        if let Some(old) = self.by_task.remove(&task) {
            self.by_time.remove(&old);
        }
        if let Some(time) = time {
            self.serial += 1;
            self.by_task.insert(task.clone(), (time, self.serial));
            self.by_time.insert((time, self.serial), task);
        }
    }

    /// How long to sleep before calling [`Self::due`] again.
    pub fn sleep(&self, now: Time) -> Duration {
        let next = self.by_time.keys().next().map(|(time, _)| (*time - now).to_std().unwrap_or_default());
        next.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP)
    }

    /// Removes and returns the tasks whose time has come, earliest first.
    pub fn due(&mut self, now: Time) -> Vec<Task> {
        let mut due = Vec::new();
        while let Some(first) = self.by_time.first_entry().filter(|first| first.key().0 <= now) {
            let task = first.remove();
            self.by_task.remove(&task);
            due.push(task);
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replaced_timer_does_not_fire_and_two_at_one_time_both_do() {
        let at = |millis| Time::from_timestamp_millis(millis).unwrap();
        let mut timers = Timers::default();
        for (task, millis) in [("moved", 100), ("cancelled", 100), ("a", 300), ("b", 300), ("moved", 60_000)] {
            timers.set(task, Some(at(millis)));
        }
        timers.set("cancelled", None);
        assert_eq!((timers.sleep(at(0)), timers.due(at(299))), (Duration::from_millis(300), vec![]));
        assert_eq!((timers.sleep(at(400)), timers.due(at(400))), (Duration::ZERO, vec!["a", "b"]));
        assert_eq!((timers.sleep(at(400)), timers.due(at(60_000))), (LONGEST_SLEEP, vec!["moved"]));
    }
}
