//! `berth backup`.

use std::{
    io::{IsTerminal, Read, Write},
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context as _, ensure};
use berth_host::{Archive, ControlPlane, Entry, SavedPlane, files};
use berth_model::DnsLabel;

use crate::ui;
use berth_install::{Home, Hosting, Settings, compose::Project};

/// Save the planes that Berth runs itself, while it serves or is stopped
///
/// The file holds every credential of the installation, and only its owner can read it. It holds no cluster's own data.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth backup berth.backup\n  berth backup - | gpg --symmetric > berth.backup.gpg")]
pub struct Backup {
    /// The file to write, or - for stdout
    file: PathBuf,
}

/// The files that cannot be made again, by their paths in the state folder.
pub fn kept_files(settings: &Settings) -> Vec<PathBuf> {
    let home = Home { folder: PathBuf::new() };
    let mut paths = ["settings.json", "host-id", "bus/ca.json"].map(PathBuf::from).to_vec();
    for (plane, hosting) in &settings.planes {
        match hosting {
            Hosting::Own => paths.extend(ControlPlane::IDENTITY.map(|name| server_file(plane, name))),
            Hosting::External => paths.push(home.watcher_kubeconfig(plane)),
        }
    }
    paths.extend(settings.users.keys().map(|user| home.user_folder(user).join("kubeconfig")));
    paths
}

/// The path, in the state folder, of a file of a plane's servers.
pub fn server_file(plane: &DnsLabel, name: &str) -> PathBuf {
    Home { folder: PathBuf::new() }.plane_folder(plane).join("server").join(name)
}

impl Backup {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let (is_stdout, name) = (self.file == Path::new("-"), self.file.display());
        ensure!(!is_stdout || !std::io::stdout().is_terminal(), "a backup holds credentials. Send it to a file");
        ensure!(is_stdout || is_replaceable(&self.file), "{name} exists and is not a backup. Choose another name");
        let bytes = match Project::of(home).await? {
            Some(project) => {
                let mut command = project.berth();
                let output = command.args(["backup", "-"]).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
                let output = output.wait_with_output().await?;
                ensure!(output.status.success(), "the backup failed in the plane's container");
                Archive::from_bytes(&output.stdout).context("what the plane's container sent cannot be used")?;
                output.stdout
            }
            None => take(home).await?.to_bytes(),
        };
        if is_stdout {
            let mut stdout = std::io::stdout();
            return stdout.write_all(&bytes).and_then(|()| stdout.flush()).context("cannot write to stdout");
        }
        files::write(&self.file, &bytes)?;
        ui::done(format!("wrote {name}, {} kB. It holds every credential: keep it safe", bytes.len().div_ceil(1000)));
        Ok(())
    }
}

/// A slip of the hand must not overwrite anything but an older backup.
fn is_replaceable(file: &Path) -> bool {
    let mut start = Vec::new();
    let mut read = || std::fs::File::open(file).and_then(|file| file.take(64).read_to_end(&mut start));
    !file.exists() || file.is_file() && read().is_ok() && (start.is_empty() || Archive::is_recognized(&start))
}

async fn take(home: &Home) -> anyhow::Result<Archive> {
    let (_lock, settings) = home.open()?;
    let mut archive = Archive { time: chrono::Utc::now().timestamp(), ..Archive::default() };
    let mut planes: Vec<_> = settings.planes.iter().collect();
    // The platform plane last, so that it has the cluster of every request that a tenant plane shows as granted.
    planes.sort_by_key(|(plane, _)| plane.is_platform());
    for (plane, hosting) in planes {
        if *hosting == Hosting::External {
            ui::waiting(format!("plane {plane} is not run by Berth, and needs a backup of its own"));
            continue;
        }
        let (servers, about) = (home.control_plane(plane), || format!("cannot save plane {plane}"));
        let kubernetes = servers.version()?.context("it has never served").with_context(about)?;
        let entries = servers.read_store().await.with_context(about)?;
        ensure!(!entries.is_empty(), "{}: its store is empty", about());
        ui::acting(format!("saving {} objects of plane {plane}", entries.len()));
        archive.planes.push(SavedPlane { name: plane.to_string(), kubernetes, entries });
    }
    ensure!(!archive.planes.is_empty(), "Berth runs no plane itself, so there is nothing to save");
    for path in kept_files(&settings).into_iter().filter(|path| home.folder.join(path).exists()) {
        let value =
            std::fs::read(home.folder.join(&path)).with_context(|| format!("cannot read {}", path.display()))?;
        archive.files.push(Entry { key: path.into_os_string().into_encoded_bytes(), value });
    }
    Ok(archive)
}
