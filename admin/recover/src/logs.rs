//! Reads the log files of an installation that `berth up` runs.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::ensure;
use berth_host::{files, logs};
use berth_install::StateFolder;

const BLOCK: u64 = 1 << 16;
/// The Kubernetes servers log a lot, so they are left out unless they are asked for by name.
const KUBERNETES_SERVERS: [&str; 3] = ["-etcd", "-apiserver", "-controller-manager"];

/// Reads the logs of some processes, and remembers its offset in each.
pub struct LogReader {
    folder: PathBuf,
    wanted: Option<String>,
    tail: Option<usize>,
    /// For each process: the offset at which the next read starts, and the modification time that its rotated log had
    /// at the last read. A different time means that the log has been rotated since.
    offsets: BTreeMap<String, (u64, Option<SystemTime>)>,
}

impl LogReader {
    /// Selects one process or role or, for `None`, the services and the bus. `tail` skips all but that many lines at
    /// the end of each log. Fails if no log matches.
    pub fn open(state: &StateFolder, wanted: Option<String>, tail: Option<usize>) -> anyhow::Result<Self> {
        let reader = Self { folder: state.logs(), wanted, tail, offsets: BTreeMap::new() };
        let all: Vec<String> = logs_in(&reader.folder).into_keys().collect();
        ensure!(!all.is_empty(), "{} holds no logs. Run `berth up`, or set BERTH_DIR", state.path.display());
        ensure!(
            reader.count() > 0,
            "there is no log of {}, only of {}",
            reader.wanted.as_deref().unwrap_or("a service"),
            all.join(", ")
        );
        Ok(reader)
    }

    /// How many logs are selected now.
    pub fn count(&self) -> usize {
        self.selected().len()
    }

    /// Calls `each` with the process's name and the text of every line that is new since the last call. With
    /// `will_read_again`, a line that is still being written is left for the next call.
    pub fn read(
        &mut self,
        will_read_again: bool,
        mut each: impl FnMut(&str, &str) -> io::Result<()>,
    ) -> io::Result<()> {
        // Only the first read skips lines. A log that appears later is read from its start.
        let tail = self.tail.take();
        for (name, path) in self.selected() {
            let Ok(mut file) = File::open(&path) else { continue };
            let mut older = File::open(logs::rotated(&path)).ok();
            let (length, rotation) =
                (file.metadata()?.len(), older.as_ref().and_then(|older| older.metadata().ok()?.modified().ok()));
            // Where to start in the rotated file, if at all, and in the current one.
            let (older_start, start) = match (self.offsets.get(&name), tail) {
                (Some((end, known)), _) if *known != rotation => (Some(*end), 0),
                // A file that has become shorter was emptied by another program, and is read from its start.
                (Some((end, _)), _) => (None, if length >= *end { *end } else { 0 }),
                (None, None) => (Some(0), 0),
                (None, Some(lines)) => match (start_of_last_lines(&mut file, lines)?, &mut older) {
                    (0, Some(older)) => {
                        let current_lines = read_lines(&mut file, 0, false, |_| Ok(()))?.1;
                        (Some(start_of_last_lines(older, lines.saturating_sub(current_lines))?), 0)
                    }
                    (start, _) => (None, start),
                },
            };
            if let Some((older, start)) = older.as_mut().zip(older_start) {
                read_lines(older, start, false, |line| each(&name, line))?;
            }
            let (end, _) = read_lines(&mut file, start, will_read_again, |line| each(&name, line))?;
            self.offsets.insert(name, (end, rotation));
        }
        Ok(())
    }

    fn selected(&self) -> BTreeMap<String, PathBuf> {
        let mut logs = logs_in(&self.folder);
        logs.retain(|name, _| is_selected(name, self.wanted.as_deref()));
        logs
    }
}

/// Calls `each` with the lines from an offset on. Returns the offset after them, and their number.
fn read_lines(
    file: &mut File,
    start: u64,
    only_complete_lines: bool,
    mut each: impl FnMut(&str) -> io::Result<()>,
) -> io::Result<(u64, usize)> {
    let (mut end, mut count) = (file.seek(SeekFrom::Start(start))?, 0);
    let (mut reader, mut line) = (BufReader::new(file), Vec::new());
    while reader.read_until(b'\n', &mut line)? > 0 && (line.ends_with(b"\n") || !only_complete_lines) {
        each(&String::from_utf8_lossy(line.trim_ascii_end()))?;
        (end, count) = (end + std::mem::take(&mut line).len() as u64, count + 1);
    }
    Ok((end, count))
}

/// The log files, by process.
fn logs_in(folder: &Path) -> BTreeMap<String, PathBuf> {
    let name = |path: &Path| Some(path.file_name()?.to_str()?.strip_suffix(".log")?.to_owned());
    files::entries(folder).into_iter().filter_map(|path| Some((name(&path)?, path))).collect()
}

fn is_selected(process: &str, wanted: Option<&str>) -> bool {
    let is_server = KUBERNETES_SERVERS.iter().any(|server| process.ends_with(server));
    match wanted {
        None => !is_server,
        Some(wanted) if is_server => process == wanted || process.ends_with(&format!("-{wanted}")),
        Some(wanted) => {
            process.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '.']))
        }
    }
}

/// The offset at which the last `lines` lines start. It reads backwards in blocks, since a log may be large.
fn start_of_last_lines(file: &mut (impl Read + Seek), mut lines: usize) -> io::Result<u64> {
    let length = file.seek(SeekFrom::End(0))?;
    if lines == 0 {
        return Ok(length);
    }
    // Skip the file's final line break, or it would be counted as the start of an empty last line.
    let mut end = length.saturating_sub(1);
    while end > 0 {
        let start = file.seek(SeekFrom::Start(end.saturating_sub(BLOCK)))?;
        let mut block = vec![0; (end - start) as usize];
        file.read_exact(&mut block)?;
        for (index, _) in block.iter().enumerate().rev().filter(|(_, byte)| **byte == b'\n') {
            lines -= 1;
            if lines == 0 {
                return Ok(start + index as u64 + 1);
            }
        }
        end = start;
    }
    Ok(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_role_selects_its_replicas_and_a_kubernetes_server_must_be_named() {
        let all = ["platform-apiserver", "provider-1", "provider-12", "scheduler", "team-etcd"];
        let selected = |wanted| all.into_iter().filter(|name| is_selected(name, wanted)).collect::<Vec<_>>();
        assert_eq!(selected(None), ["provider-1", "provider-12", "scheduler"]);
        assert_eq!(selected(Some("provider")), ["provider-1", "provider-12"]);
        assert_eq!(selected(Some("provider-1")), ["provider-1"]);
        assert_eq!(selected(Some("etcd")), ["team-etcd"]);
        assert!(selected(Some("platform")).is_empty());
    }

    #[test]
    fn a_rotation_neither_loses_nor_repeats_a_line() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateFolder { path: folder.path().into() };
        let write = |name, text| files::write(&state.logs().join(name), text).unwrap();
        let read = |reader: &mut LogReader| {
            let mut all = String::new();
            let add = |_: &str, line: &str| {
                all += line;
                Ok(())
            };
            reader.read(true, add).unwrap();
            all
        };
        let open = |tail| LogReader::open(&state, None, tail).unwrap();
        write("nats.log", "a\n");
        let mut follower = open(None);
        assert_eq!(read(&mut follower), "a");
        write("nats.log.1", "a\nb\n");
        write("nats.log", "c\nd\n");
        assert_eq!([read(&mut follower), read(&mut follower)], ["bcd", ""]);
        let tails = [None, Some(0), Some(1), Some(2), Some(3), Some(9)].map(|tail| read(&mut open(tail)));
        assert_eq!(tails, ["abcd", "", "d", "cd", "bcd", "abcd"]);
    }

    #[test]
    fn the_tail_is_found_across_blocks_and_without_a_final_line_break() {
        let start = |text: &str, lines| start_of_last_lines(&mut io::Cursor::new(text), lines).unwrap();
        assert_eq!([0, 1, 2, 3].map(|lines| start("a\nb\n", lines)), [4, 2, 0, 0]);
        assert_eq!((start("a\nb", 1), start("", 1)), (2, 0));
        assert_eq!(start(&format!("a\n{}\nc\n", "b".repeat(3 * BLOCK as usize)), 2), 2);
    }
}
