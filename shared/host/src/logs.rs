//! Keeps log files small.
//!
//! A log is copied and then emptied, because its process keeps the file open for appending, and cannot be told to open
//! another.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use crate::files;

/// The size from which a log is rotated.
pub const LIMIT: u64 = 10 << 20;

/// The file with a log's lines from before its last rotation.
pub fn rotated(log: &Path) -> PathBuf {
    log.with_extension("log.1")
}

/// Rotates each `*.log` in a folder that has reached the [`LIMIT`]. A rotation that fails is tried again at the next
/// call.
pub fn rotate_in(folder: &Path) {
    for log in files::entries(folder).iter().filter(|file| file.extension().is_some_and(|ending| ending == "log")) {
        let _ = rotate(log, LIMIT);
    }
}

fn rotate(path: &Path, limit: u64) -> io::Result<()> {
    if path.metadata()?.len() < limit {
        return Ok(());
    }
    let log = File::options().read(true).write(true).open(path)?;
    // A worker and the supervisor may both try to rotate a cluster's log. Take a lock, and check the size again in case
    // the other has just rotated it.
    if log.try_lock().is_err() {
        return Ok(());
    }
    let result = if log.metadata()?.len() < limit { Ok(()) } else { copy_and_empty(path, &log, limit) };
    // Closing the file may not release the lock: a child that another thread is starting shares it until its exec.
    log.unlock().and(result)
}

fn copy_and_empty(path: &Path, mut log: &File, limit: u64) -> io::Result<()> {
    // Of a log that has grown far beyond the limit, only the end is kept.
    let length = log.metadata()?.len();
    log.seek(SeekFrom::Start(if length > limit + limit / 2 { length - limit } else { 0 }))?;
    let copy = path.with_extension("log.copy");
    let older = File::options().write(true).create(true).truncate(true).mode(0o600).open(&copy);
    let copied = older.and_then(|mut older| io::copy(&mut log.take(2 * limit), &mut older));
    // Empty it even if the copy has failed. The disk is then full, and this makes room.
    log.set_len(0)?;
    // Rename the copy only after the log is emptied, so that a reader never finds the same lines in both files.
    std::fs::rename(copy, rotated(path)).and(copied.map(drop))
}

#[cfg(test)]
mod tests {
    use std::{fs, io::Write};

    use super::*;

    #[test]
    fn a_log_stays_bounded_while_its_writer_keeps_it_open() {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("scheduler.2.log");
        let mut writer = File::options().create(true).append(true).open(&log).unwrap();
        let mut after = |text: &str| {
            writer.write_all(text.as_bytes()).unwrap();
            rotate(&log, 4).unwrap();
            [&log, &folder.path().join("scheduler.2.log.1")].map(|file| fs::read_to_string(file).unwrap_or_default())
        };
        assert_eq!(after("a\n"), ["a\n", ""]);
        assert_eq!(after("bb\n"), ["", "a\nbb\n"]);
        assert_eq!(after("c\n"), ["c\n", "a\nbb\n"]);
        assert_eq!(after("d\ne\nf\ng\n"), ["", "f\ng\n"]);
    }
}
