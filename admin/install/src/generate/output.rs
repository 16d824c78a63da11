//! Writes one generated file.

use std::{fs, path::Path};

use anyhow::Context as _;

/// The comment at the top of every generated file.
pub const NOTICE: &str = "Written by `berth generate`. Change the Rust source instead.";

/// Writes a file and creates its folder, with the usual permissions. `berth_host::files::write` is not used, because it
/// would make them readable only by their owner.
pub fn write(file: &Path, text: String) -> anyhow::Result<()> {
    fs::create_dir_all(file.with_file_name(""))
        .and_then(|()| fs::write(file, text))
        .with_context(|| format!("cannot write {}", file.display()))
}
