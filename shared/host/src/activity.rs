//! Reads a process's state from `/proc`, to distinguish a process that hangs from one that is only waiting for the
//! processor or the disk.

use std::{path::Path, time::Duration};

#[allow(deprecated)]
pub use crate::deprecated::computed;
use crate::files;

/// The unit of the times in `/proc`, on every architecture that Berth runs on.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// The state letter and the processor time in a `stat` file of `/proc`.
fn parse(stat: &str) -> Option<(char, Duration)> {
    // The fields follow the program's name, which is in parentheses and may hold anything.
    let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let ticks = |index: usize| fields.get(index)?.parse::<u64>().ok();
    let millis = (ticks(11)? + ticks(12)?) * CLOCK_TICK.as_millis() as u64;
    Some((fields.first()?.chars().next()?, Duration::from_millis(millis)))
}

fn read(folder: &Path) -> Option<(char, Duration)> {
    parse(&std::fs::read_to_string(folder.join("stat")).ok()?)
}

fn of_process(pid: i32) -> Option<(char, Duration)> {
    read(Path::new(&format!("/proc/{pid}")))
}

/// Whether a signal, such as SIGSTOP, has stopped the process.
pub fn is_stopped(pid: i32) -> bool {
    of_process(pid).is_some_and(|(state, _)| state == 'T')
}

/// The CPU time that all of a process's threads have used.
pub fn cpu_time(pid: i32) -> Duration {
    of_process(pid).map(|(_, time)| time).unwrap_or_default()
}

/// Whether every thread of a process is in interruptible sleep (state `S`). A thread in another state is running,
/// waiting for the processor or the disk, or held by a debugger.
pub fn is_asleep(pid: i32) -> bool {
    let threads = files::entries(Path::new(&format!("/proc/{pid}/task")));
    threads.iter().filter_map(|thread| read(thread)).all(|(state, _)| state == 'S')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_programs_name_cannot_pass_for_its_state() {
        let stat = "7 (a) T (b) D 1 7 7 0 -1 4194304 90 0 0 0 120 30 5 5 20 0 1 0";
        assert_eq!(parse(stat), Some(('D', Duration::from_millis(1500))));
        assert_eq!(parse(""), None);
    }

    #[test]
    fn a_process_that_computes_is_neither_asleep_nor_stopped() {
        let own = std::process::id() as i32;
        assert!(of_process(own).is_some() && !is_asleep(own) && !is_stopped(own));
    }
}
