//! The commands' input and output. Data goes to stdout, and progress to stderr, so that the data can be piped.

use std::{
    io::{ErrorKind, Read, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context as _;
use berth_model::{Time, duration, manifest};
pub use berth_terminal::*;

/// Prints data, ending in one line break. A closed pipe, as after `| head`, is not an error.
pub fn data(text: impl AsRef<str>) -> anyhow::Result<()> {
    stream(format!("{}\n", text.as_ref().trim_end_matches('\n'))).map(drop)
}

/// Prints a value as indented JSON, with its keys sorted.
pub fn json(value: impl serde::Serialize) -> anyhow::Result<()> {
    data(format!("{:#}", serde_json::to_value(value)?))
}

/// Prints a list as JSON, under the key `items`.
pub fn json_items(items: &[impl serde::Serialize]) -> anyhow::Result<()> {
    json(std::collections::BTreeMap::from([("items", items)]))
}

/// Prints data as it is, and returns false once the pipe is closed, so that a watch can end.
pub fn stream(text: impl AsRef<str>) -> anyhow::Result<bool> {
    match std::io::stdout().write_all(text.as_ref().as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to stdout"),
    }
}

/// A table's column widths. They are kept between calls and never shrink, so that a table can be printed in parts, as
/// by `--watch`.
#[derive(Default)]
pub struct Grid(Vec<usize>);

impl Grid {
    /// Lines up columns, ending each row in a line break.
    pub fn lines(&mut self, rows: Vec<Vec<String>>) -> String {
        for row in &rows {
            self.0.resize(self.0.len().max(row.len()), 0);
            self.0.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.chars().count().max(*width));
        }
        let line = |row: &Vec<String>| {
            let padded = row
                .iter()
                .zip(&self.0)
                .map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.chars().count() + 3)));
            format!("{}\n", padded.collect::<String>().trim_end())
        };
        rows.iter().map(line).collect()
    }
}

/// A table cell, with a dash in place of empty text.
pub fn cell_or_dash(text: String) -> String {
    if text.is_empty() { "-".into() } else { cell(text) }
}

/// Lines up the columns of a whole table, without a final line break.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    Grid::default().lines(rows.iter().map(|row| row.to_vec()).collect()).trim_end_matches('\n').into()
}

/// Whether a file's name says that it is YAML or JSON.
pub fn is_manifest(file: &Path) -> bool {
    file.extension()
        .is_some_and(|extension| ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

/// The files that `-f PATH` names: that file, or the manifests in that folder, sorted by name.
pub fn manifest_files(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let files: Vec<PathBuf> = if path.is_dir() {
        berth_host::files::entries(path).into_iter().filter(|file| is_manifest(file)).collect()
    } else {
        vec![path.into()]
    };
    anyhow::ensure!(!files.is_empty(), "{} holds no .yaml, .yml or .json file", path.display());
    Ok(files)
}

/// Reads a file or, for `-`, stdin. Input above the size limit for manifests is refused without being read whole.
pub fn read_input(path: &Path) -> anyhow::Result<Vec<u8>> {
    let about = || format!("cannot read {}", path.display());
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path).with_context(about)?)
    };
    let mut bytes = Vec::new();
    source.take(manifest::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).with_context(about)?;
    anyhow::ensure!(
        bytes.len() <= manifest::MAX_BYTES,
        "{} is too large: the limit is {} bytes. Split it into several files",
        path.display(),
        manifest::MAX_BYTES
    );
    Ok(bytes)
}

/// Reads a duration flag.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    duration::parse(text)?
        .to_std()
        .ok()
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "it must be longer than zero".into())
}

/// Reads a flag that gives a time: a duration ago, a date, which starts at midnight UTC, or RFC 3339.
pub fn parse_time(text: &str) -> Result<Time, String> {
    let date = || Some(text.parse::<chrono::NaiveDate>().ok()?.and_time(chrono::NaiveTime::MIN).and_utc());
    let ago = || Some(chrono::Utc::now() - duration::parse(text).ok()?);
    text.parse().ok().or_else(date).or_else(ago).ok_or_else(|| {
        "expected a duration such as 2h or 7d, a date such as 2026-01-31, or a time such as 2026-01-31T08:00:00Z".into()
    })
}

/// How a command prints its data.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Output {
    Text,
    Json,
}
