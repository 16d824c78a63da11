//! Measures how much CPU time each program uses during a piece of work.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Instant,
};

use berth_tests::*;

/// The unit of `/proc/PID/stat` on Linux.
const TICKS_PER_SECOND: f64 = 100.0;

/// The processor time that an installation's programs, and the benchmark itself, have used so far.
pub struct Profile<'a> {
    berth: &'a Berth,
    taken: Instant,
    ticks: BTreeMap<String, u64>,
}

/// Returns a process' name and its CPU time in ticks. The name is that of its program or, for `berth`, of its
/// subcommand. The time includes children that have exited, except for the benchmark's own process.
fn usage(pid: i32) -> Option<(String, u64)> {
    let read = |file| std::fs::read_to_string(format!("/proc/{pid}/{file}")).ok();
    let (stat, command) = (read("stat")?, read("cmdline")?);
    let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
    let is_benchmark = pid as u32 == std::process::id();
    let times = fields.split(' ').skip(11).take(if is_benchmark { 2 } else { 4 });
    let name = match name {
        _ if is_benchmark => "benchmark",
        "berth" => command.split('\0').nth(1)?,
        name => name,
    };
    Some((name.into(), times.filter_map(|ticks| ticks.parse::<u64>().ok()).sum()))
}

/// The pids of the installation's processes and of the benchmark. Servers are found by their working directory, and
/// Berth's services by the state folder in their command line.
fn processes(berth: &Berth) -> BTreeSet<i32> {
    let folder = berth.folder.to_string_lossy();
    let names_state_folder =
        |entry: &PathBuf| std::fs::read_to_string(entry.join("cmdline")).is_ok_and(|line| line.contains(&*folder));
    let services = berth_host::files::entries("/proc".as_ref()).into_iter().filter(names_state_folder);
    let services = services.filter_map(|entry| entry.file_name()?.to_str()?.parse().ok());
    services.chain(processes_in(berth.scratch.path())).chain([std::process::id() as i32]).collect()
}

impl<'a> Profile<'a> {
    pub fn start(berth: &'a Berth) -> Self {
        let mut ticks = BTreeMap::new();
        for (name, used) in processes(berth).into_iter().filter_map(usage) {
            *ticks.entry(name).or_default() += used;
        }
        Self { berth, taken: Instant::now(), ticks }
    }

    /// Returns one line with the CPU time that each program has used since `start`, the largest first.
    pub fn finish(self) -> String {
        let since = |(name, ticks): (String, u64)| (ticks.saturating_sub(*self.ticks.get(&name).unwrap_or(&0)), name);
        let mut used: Vec<_> = Self::start(self.berth).ticks.into_iter().map(since).collect();
        used.retain(|(ticks, _)| *ticks > 0);
        used.sort_by(|a, b| b.cmp(a));
        let shown: Vec<_> =
            used.iter().map(|(ticks, name)| format!("{name} {:.2}", *ticks as f64 / TICKS_PER_SECOND)).collect();
        format!("  processor seconds in {:.1} s: {}\n", self.taken.elapsed().as_secs_f64(), shown.join(", "))
    }
}
