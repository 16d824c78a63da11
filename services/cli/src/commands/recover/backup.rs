//! `berth backup` and `berth restore`.

use std::{
    io::{IsTerminal, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, ensure};
use berth_install::StateFolder;
use berth_recover::{backup, cluster_data, restore};

use crate::ui;

/// Back up the planes that Berth runs itself. Berth may be running or stopped
///
/// The file holds every credential of the installation, and only its owner can read it. Without --clusters, it holds
/// no cluster's own data.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  berth backup berth.backup\n  berth backup berth.backup --clusters\n  berth backup - | gpg --symmetric > berth.backup.gpg"
)]
pub struct Backup {
    /// The file to write, or - for stdout
    file: PathBuf,
    /// Include the data of the local and docker drivers' clusters. One in Docker is paused while it is read
    #[arg(long)]
    clusters: bool,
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
        if self.clusters {
            let cluster_data::Summary { size, clusters, failed } = match is_stdout {
                true => cluster_data::save(state, &bytes, std::io::stdout()).await?,
                false => cluster_data::save_as(state, &bytes, &self.file).await?,
            };
            ensure!(failed.is_empty(), "the backup is written, and lacks data of {}", failed.join(", "));
            let size = size.div_ceil(1000);
            ui::done(format!(
                "wrote {name}, {size} kB, with the data of {clusters} of its clusters. \
                 It holds every credential: keep it safe"
            ));
            return Ok(());
        }
        if is_stdout {
            let mut stdout = std::io::stdout();
            return stdout.write_all(&bytes).and_then(|()| stdout.flush()).context("cannot write to stdout");
        }
        berth_host::files::write(&self.file, &bytes)?;
        ui::done(format!("wrote {name}, {} kB. It holds every credential: keep it safe", bytes.len().div_ceil(1000)));
        Ok(())
    }
}

/// Restore the planes from a backup, and start Berth
///
/// Clusters keep running. One whose data is gone gets it back, if the backup was made with --clusters. What was made
/// after the backup is kept, and `berth get orphans` lists it. Without --yes, the file is only checked.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  berth restore berth.backup --check\n  berth restore berth.backup --yes\n  gpg -d berth.backup.gpg | berth restore - --yes"
)]
pub struct Restore {
    /// A file of `berth backup`, or - for stdin
    file: PathBuf,
    /// Restore it. Without this, the file is only checked
    #[arg(short, long)]
    yes: bool,
    /// Only check the file, and exit with 0 if it is whole
    #[arg(long, conflicts_with = "yes")]
    check: bool,
    /// Discard the events that wait on the bus, in place of applying them to the restored planes
    #[arg(long)]
    drop_events: bool,
    /// Restore even if the backup is another installation's, and this one has clusters
    #[arg(long)]
    replace: bool,
    /// Also overwrite the data of clusters that still have theirs. What was written to them since the backup is lost
    #[arg(long)]
    replace_clusters: bool,
}

impl Restore {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let name = self.file.display().to_string();
        let backup = if self.file == Path::new("-") {
            restore::Backup::read(&name, std::io::stdin())?
        } else {
            restore::Backup::open(&self.file)?
        };
        let (planes, time) = (backup.description(), backup.time());
        backup.left_out().iter().for_each(|what| ui::waiting(format!("not in the backup: {what}")));
        let summary = format!("{name} is whole, and holds {planes} as of {time}");
        if self.check {
            ui::done(summary);
            return Ok(());
        }
        ensure!(self.yes, "{summary}. Add --yes to go back to that");
        let Self { drop_events, replace, replace_clusters, .. } = self;
        let options = restore::Options { drop_events, replace, replace_clusters };
        if restore::run(state, backup, options).await? {
            ui::done(format!("restored as of {time}. `berth get orphans` lists what was made since"));
        }
        Ok(())
    }
}
