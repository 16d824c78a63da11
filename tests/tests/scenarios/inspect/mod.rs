//! `berth get`, `events`, `tree`, `explain`, `diff`, the bulk commands and the dashboard.

mod browser;
mod dashboard;
mod diff;
mod explain;
mod reading;

use std::process::Stdio;

use berth_tests::*;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout},
};

async fn json_of(berth: &Berth, arguments: &str) -> Value {
    serde_json::from_str(&berth.ok(&format!("{arguments} -o json")).await).unwrap()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A command that goes on printing, and is killed when it is dropped.
struct Running {
    _child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    fn start(berth: &Berth, arguments: &str) -> Self {
        let mut child = berth.command(arguments).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), _child: child }
    }

    /// The next line that has all of these words.
    async fn line_with(&mut self, words: &[&str]) -> String {
        loop {
            let line = tokio::time::timeout(PATIENCE, self.lines.next_line()).await;
            let line = line.ok().and_then(|line| line.unwrap()).unwrap_or_else(|| panic!("no line has {words:?}"));
            if words.iter().all(|word| line.contains(word)) {
                return line;
            }
        }
    }
}

/// Waits until a command prints what `tests/golden/<name>.txt` holds. With `BERTH_BLESS=1`, writes that file.
async fn golden(berth: &Berth, name: &str, arguments: &str) {
    let file = root().join(format!("tests/golden/{name}.txt"));
    let printed = async || format!("$ berth {arguments}\n{}", without_random_parts(&berth.ok(arguments).await));
    if std::env::var_os("BERTH_BLESS").is_some() {
        std::fs::create_dir_all(file.with_file_name("")).unwrap();
        return std::fs::write(&file, printed().await).unwrap();
    }
    let expected = std::fs::read_to_string(&file).unwrap();
    eventually(&format!("it prints {}", file.display()), async || {
        Some(printed().await).filter(|printed| *printed != expected).map_or(Ok(()), Err)
    })
    .await;
}

/// Replaces uids, and the hashes that are made from them.
fn without_random_parts(text: &str) -> String {
    let mut stable = String::new();
    for piece in text.split_inclusive(|c: char| !c.is_ascii_alphanumeric() && c != '-') {
        let word = piece.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
        let last = word.rsplit('-').next().unwrap_or_default();
        stable += &match (word.len(), last.len()) {
            (36, 12) => piece.replace(word, "<uid>"),
            (40, 40) => piece.replace(word, "<digest>"),
            (length, 16) if length > 16 || stable.ends_with('.') => piece.replace(last, "<hash>"),
            _ => piece.into(),
        };
    }
    stable
}
