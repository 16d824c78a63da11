//! Reads the log files of an installation that `berth up` runs.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use anyhow::ensure;
use berth_host::files;
use berth_install::StateFolder;

const BLOCK: u64 = 1 << 16;
/// The Kubernetes servers log a lot, so they are left out unless they are asked for by name.
const KUBERNETES_SERVERS: [&str; 3] = ["-etcd", "-apiserver", "-controller-manager"];

/// Reads the logs of some processes, and remembers how far it has come in each.
pub struct LogReader {
    folder: PathBuf,
    wanted: Option<String>,
    tail: Option<usize>,
    /// Where the next read starts, by process.
    offsets: BTreeMap<String, u64>,
}

impl LogReader {
    /// Selects one process or role or, for `None`, the services and the bus. `tail` skips all but the last so many
    /// lines of each log. Fails if no log matches.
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
            let Ok(mut file) = File::open(path) else { continue };
            let start = match self.offsets.get(&name) {
                // A file that has become shorter was rotated, and is read from its start.
                Some(end) => Some(*end).filter(|end| file.metadata().is_ok_and(|meta| meta.len() >= *end)),
                None => tail.map(|lines| start_of_last_lines(&mut file, lines)).transpose()?,
            };
            let mut end = file.seek(SeekFrom::Start(start.unwrap_or(0)))?;
            let (mut reader, mut line) = (BufReader::new(file), Vec::new());
            while reader.read_until(b'\n', &mut line)? > 0 && (line.ends_with(b"\n") || !will_read_again) {
                each(&name, &String::from_utf8_lossy(line.trim_ascii_end()))?;
                end += std::mem::take(&mut line).len() as u64;
            }
            self.offsets.insert(name, end);
        }
        Ok(())
    }

    fn selected(&self) -> BTreeMap<String, PathBuf> {
        let mut logs = logs_in(&self.folder);
        logs.retain(|name, _| is_selected(name, self.wanted.as_deref()));
        logs
    }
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

/// The offset at which the last so many lines start. It reads backwards in blocks, since a log may be large.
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
    fn the_tail_is_found_across_blocks_and_without_a_final_line_break() {
        let start = |text: &str, lines| start_of_last_lines(&mut io::Cursor::new(text), lines).unwrap();
        assert_eq!([0, 1, 2, 3].map(|lines| start("a\nb\n", lines)), [4, 2, 0, 0]);
        assert_eq!((start("a\nb", 1), start("", 1)), (2, 0));
        assert_eq!(start(&format!("a\n{}\nc\n", "b".repeat(3 * BLOCK as usize)), 2), 2);
    }
}
