//! Counts the processes that have crashed while they worked on one step of an event.
//!
//! NATS' own delivery count cannot tell an event that crashes its watcher from one that was redelivered because of
//! outages. So a process writes a note to the consumer's metadata before the step, and removes it afterwards. A note
//! that another process has left behind counts as a crash.

use std::sync::LazyLock;

use async_nats::jetstream::stream::Stream;
use serde::{Deserialize, Serialize};

use super::consumer;

/// How many processes in a row may crash in the step before it is no longer tried.
const LIMIT: u32 = 3;

static PROCESS: LazyLock<String> = LazyLock::new(|| uuid::Uuid::new_v4().to_string());

/// The note in the consumer's metadata. It records that a process has begun the step and not finished it.
#[derive(Serialize, Deserialize)]
struct StepInProgress {
    event: String,
    process: String,
    /// How many processes had crashed in the step before this one began it.
    crashes: u32,
}

impl StepInProgress {
    fn after(last: Option<Self>, event: &str, process: &str) -> Self {
        // A process that finds its own note has not crashed. It cancelled the step, as it does when the bus is
        // unreachable.
        let crashes = |last: Self| last.crashes + u32::from(last.process != process);
        let crashes = last.filter(|last| last.event == event).map_or(0, crashes);
        Self { event: event.into(), process: process.into(), crashes }
    }
}

/// Runs the step, or returns `None` if too many processes have crashed in it. A failure to write the note is ignored,
/// since it only means that one crash may go uncounted.
pub(super) async fn guard<T>(stream: &Stream<()>, event: &str, step: impl Future<Output = T>) -> Option<T> {
    let last = consumer::note(stream).await.and_then(|note| serde_json::from_str(&note).ok());
    let in_progress = StepInProgress::after(last, event, &PROCESS);
    if in_progress.crashes >= LIMIT {
        return None;
    }
    let _ = consumer::put(stream, serde_json::to_string(&in_progress).ok()).await;
    let output = step.await;
    let _ = consumer::put(stream, None).await;
    Some(output)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_process_that_left_the_same_event_unfinished_counts() {
        let crashes = |attempts: &[(&str, &str)]| {
            let last =
                attempts.iter().fold(None, |last, (event, process)| Some(StepInProgress::after(last, event, process)));
            last.unwrap().crashes
        };
        assert_eq!(crashes(&[("1", "a"), ("1", "b"), ("1", "c")]), 2);
        assert_eq!(crashes(&[("1", "a"), ("1", "a"), ("1", "a")]), 0);
        assert_eq!(crashes(&[("1", "a"), ("1", "b"), ("2", "c")]), 0);
    }
}
