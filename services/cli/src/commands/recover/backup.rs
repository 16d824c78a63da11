//! `berth backup` and `berth restore`.

use std::{
    io::{IsTerminal, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, ensure};
use berth_install::StateFolder;
use berth_recover::{backup, restore};

use crate::ui;

/// Save the planes that Berth runs itself, while it serves or is stopped
///
/// The file holds every credential of the installation, and only its owner can read it. It holds no cluster's own data.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth backup berth.backup\n  berth backup - | gpg --symmetric > berth.backup.gpg")]
pub struct Backup {
    /// The file to write, or - for stdout
    file: PathBuf,
}

impl Backup {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let (is_stdout, name) = (self.file == Path::new("-"), self.file.display());
        ensure!(!is_stdout || !std::io::stdout().is_terminal(), "a backup holds credentials. Send it to a file");
        ensure!(
            is_stdout || backup::may_overwrite(&self.file),
            "{name} exists and is not a backup. Choose another name"
        );
        let bytes = backup::create(state).await?;
        if is_stdout {
            let mut stdout = std::io::stdout();
            return stdout.write_all(&bytes).and_then(|()| stdout.flush()).context("cannot write to stdout");
        }
        berth_host::files::write(&self.file, &bytes)?;
        ui::done(format!("wrote {name}, {} kB. It holds every credential: keep it safe", bytes.len().div_ceil(1000)));
        Ok(())
    }
}

/// Put the planes back as a backup has them, and start Berth
///
/// Clusters keep running. What was made after the backup is kept, and `berth get orphans` lists it. Without --yes,
/// the file is only checked.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  berth restore berth.backup --yes\n  gpg -d berth.backup.gpg | berth restore - --yes"
)]
pub struct Restore {
    /// A file of `berth backup`, or - for stdin
    file: PathBuf,
    /// Do it
    #[arg(short, long)]
    yes: bool,
    /// Discard the events that wait on the bus, in place of applying them to the restored planes
    #[arg(long)]
    drop_events: bool,
    /// Go on even if the backup is another installation's, and this one has clusters
    #[arg(long)]
    replace: bool,
}

impl Restore {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let name = self.file.display().to_string();
        let backup = if self.file == Path::new("-") {
            restore::Backup::read(&name, std::io::stdin(), None)?
        } else {
            let file = std::fs::File::open(&self.file).with_context(|| format!("cannot read {name}"))?;
            restore::Backup::read(&name, &file, Some(file.metadata()?.len()))?
        };
        let (planes, time) = (backup.plane_names(), backup.time());
        ensure!(self.yes, "{name} is whole, and holds {planes} as of {time}. Add --yes to go back to that");
        let options = restore::Options { drop_events: self.drop_events, replace: self.replace };
        if restore::run(state, backup, options).await? {
            ui::done(format!("restored as of {time}. `berth get orphans` lists what was made since"));
        }
        Ok(())
    }
}
