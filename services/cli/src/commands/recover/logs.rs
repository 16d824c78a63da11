//! `berth logs`.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, ensure};
use berth_host::files;

use crate::ui;
use berth_install::{Home, compose::Project};

const POLL: Duration = Duration::from_millis(200);
const BLOCK: u64 = 1 << 16;
/// The Kubernetes servers say much, and are shown only when they are named.
const SERVERS: [&str; 3] = ["-etcd", "-apiserver", "-controller-manager"];

/// Print the logs of the services and the bus, or of one process
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth logs --tail 20\n  berth logs provider -f\n  berth logs platform-apiserver")]
pub struct Logs {
    /// A name or a role that `berth status` lists or, under Compose, a service
    name: Option<String>,
    /// Go on printing as they grow
    #[arg(short, long)]
    follow: bool,
    /// Start with the last N lines of each; -1 for all
    #[arg(long, value_name = "N", default_value = "-1", allow_negative_numbers = true)]
    tail: i64,
}

impl Logs {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let tail = usize::try_from(self.tail).ok();
        if let Some(project) = Project::of(home).await? {
            let mut command = std::process::Command::new("docker");
            command.args(["compose", "--project-name", &project.name, "logs"]).args(self.follow.then_some("--follow"));
            command.args(tail.map(|lines| format!("--tail={lines}"))).arg("--").args(&self.name);
            return Err(command.exec()).context("cannot run docker");
        }
        let all = all_logs(home);
        ensure!(!all.is_empty(), "{} holds no logs. Run `berth up`, or set BERTH_DIR", home.folder.display());
        let chosen = self.choose(all.clone());
        let names = || all.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        ensure!(
            !chosen.is_empty(),
            "there is no log of {}, only of {}",
            self.name.as_deref().unwrap_or("a service"),
            names()
        );
        match self.print(home, tail, chosen.len() > 1).await {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot print the logs"),
            _ => Ok(()),
        }
    }

    fn choose(&self, mut logs: BTreeMap<String, PathBuf>) -> BTreeMap<String, PathBuf> {
        let is_server = |name: &str| SERVERS.iter().any(|server| name.ends_with(server));
        logs.retain(|name, _| match self.name.as_deref() {
            None => !is_server(name),
            Some(wanted) if is_server(name) => name == wanted || name.ends_with(&format!("-{wanted}")),
            Some(wanted) => {
                name.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '.']))
            }
        });
        logs
    }

    async fn print(&self, home: &Home, mut tail: Option<usize>, with_names: bool) -> io::Result<()> {
        let (mut printed, mut stdout) = (BTreeMap::<String, u64>::new(), io::BufWriter::new(io::stdout()));
        loop {
            for (name, path) in self.choose(all_logs(home)) {
                let Ok(mut file) = File::open(path) else { continue };
                let start = match printed.get(&name) {
                    // A log that has shrunk was rotated.
                    Some(end) => Some(*end).filter(|end| file.metadata().is_ok_and(|meta| meta.len() >= *end)),
                    None => tail.map(|lines| start_of_last(&mut file, lines)).transpose()?,
                };
                let mut end = file.seek(SeekFrom::Start(start.unwrap_or(0)))?;
                let (mut reader, mut line) = (BufReader::new(file), Vec::new());
                while reader.read_until(b'\n', &mut line)? > 0 && (line.ends_with(b"\n") || !self.follow) {
                    let text = ui::printable(String::from_utf8_lossy(line.trim_ascii_end()).replace('\t', "    "));
                    if with_names { writeln!(stdout, "{name} | {text}") } else { writeln!(stdout, "{text}") }?;
                    end += std::mem::take(&mut line).len() as u64;
                }
                printed.insert(name, end);
            }
            stdout.flush()?;
            if !self.follow {
                return Ok(());
            }
            // A log that appears from now on is shown from its start.
            tail = None;
            tokio::time::sleep(POLL).await;
        }
    }
}

fn all_logs(home: &Home) -> BTreeMap<String, PathBuf> {
    let name = |path: &Path| Some(path.file_name()?.to_str()?.strip_suffix(".log")?.to_owned());
    files::entries(&home.logs()).into_iter().filter_map(|path| Some((name(&path)?, path))).collect()
}

/// Where the last so many lines start. It reads from the end, since a log may be large.
fn start_of_last(file: &mut File, mut lines: usize) -> io::Result<u64> {
    let length = file.metadata()?.len();
    if lines == 0 {
        return Ok(length);
    }
    // The last line's own line break does not count.
    let mut end = length.saturating_sub(1);
    while end > 0 {
        let start = file.seek(SeekFrom::Start(end.saturating_sub(BLOCK)))?;
        let mut block = vec![0; (end - start) as usize];
        file.read_exact(&mut block)?;
        for (place, _) in block.iter().enumerate().rev().filter(|(_, byte)| **byte == b'\n') {
            lines -= 1;
            if lines == 0 {
                return Ok(start + place as u64 + 1);
            }
        }
        end = start;
    }
    Ok(0)
}
