//! A parsed backup, and the checks that come before a restore changes anything.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::unix::fs::FileExt,
    path::Path,
};

use anyhow::{Context as _, bail, ensure};
use berth_bus::accounts::ADMIN;
use berth_host::{Archive, ControlPlane, Kubernetes, find_program};
use berth_install::{Settings, StateFolder};
use berth_kube::{Api, Login};
use berth_model::{DnsLabel, Time, version};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{backup::server_file, cluster_data::file};

/// The file of a plane's servers that holds their port.
pub(super) const PORT_FILE: &str = berth_host::ControlPlane::RECORD;

/// The maximum number of bytes that are read from a pipe: twice what etcd lets one plane store.
const PIPE_LIMIT: u64 = 4 << 30;

/// A backup that is complete, and that this version of Berth understands.
pub struct Backup {
    /// The name of its file, for messages.
    pub(super) name: String,
    pub(super) archive: Archive,
    pub(super) settings: Settings,
    /// The names of its planes, in the same order as `archive.planes`.
    pub(super) planes: Vec<DnsLabel>,
    pub(super) clusters: file::Contents,
}

/// Copies an input that may never end, and fails if it has more than the limit.
fn copy_bounded(input: impl Read, output: &mut impl Write, limit: u64) -> anyhow::Result<()> {
    let length = io::copy(&mut input.take(limit + 1), output)?;
    ensure!(length <= limit, "it has more than {limit} bytes. Give a larger backup as a file");
    Ok(())
}

/// The contents of a file that has yet to be checked.
enum Unchecked {
    Planes(Vec<u8>),
    WithClusters(File),
}

/// Reads a backup of at most `limit` bytes. If the input does not start like a backup, only its first bytes are read.
fn read_bounded(mut input: impl Read, limit: u64) -> anyhow::Result<Unchecked> {
    let (mut start, mut bytes) = (Vec::new(), Vec::new());
    input.by_ref().take(64).read_to_end(&mut start)?;
    if start.starts_with(file::HEADER) {
        // The clusters' data is too large for memory, and must be checked before any of it is used.
        let mut copy = tempfile::tempfile().context("cannot make a temporary file. Set TMPDIR")?;
        copy_bounded(start.chain(input), &mut copy, limit)?;
        return Ok(Unchecked::WithClusters(copy));
    } else if !Archive::is_recognized(&start) {
        return Ok(Unchecked::Planes(start));
    }
    copy_bounded(start.chain(input), &mut bytes, limit).map(|()| Unchecked::Planes(bytes))
}

impl Backup {
    /// Reads and checks a backup from a pipe, which might never end and so has a limit. Messages call it by `name`.
    pub fn read(name: &str, input: impl Read) -> anyhow::Result<Self> {
        Self::parse(name, read_bounded(input, PIPE_LIMIT).with_context(|| format!("cannot read {name}"))?)
    }

    /// Reads and checks a backup from a file of any size.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let name = &path.display().to_string();
        let read = || {
            let (input, mut start) = (File::open(path)?, [0; file::HEADER.len()]);
            if input.read_exact_at(&mut start, 0).is_ok() && start == file::HEADER {
                return Ok(Unchecked::WithClusters(input));
            }
            read_bounded(&input, input.metadata()?.len().max(PIPE_LIMIT))
        };
        Self::parse(name, read().with_context(|| format!("cannot read {name}"))?)
    }

    fn parse(name: &str, contents: Unchecked) -> anyhow::Result<Self> {
        let parse = || {
            let (bytes, clusters) = match contents {
                Unchecked::Planes(bytes) => (bytes, file::Contents::default()),
                Unchecked::WithClusters(input) => file::open(input)?,
            };
            let archive = Archive::from_bytes(&bytes)?;
            let settings = archive.file(Path::new("settings.json")).unwrap_or_default();
            let settings: Settings = serde_json::from_slice(settings).context("its settings do not parse")?;
            ensure!(settings.is_understood(), "it was made by a newer Berth");
            let planes = archive.planes.iter().map(|plane| plane.name.parse()).collect::<Result<_, _>>()?;
            Ok(Self { name: name.into(), archive, settings, planes, clusters })
        };
        parse().with_context(|| format!("nothing was changed: {name} cannot be used"))
    }

    /// What it holds, in words.
    pub fn description(&self) -> String {
        match self.clusters.clusters.len() {
            0 => self.plane_names(),
            count => format!("{}, with the data of {count} of its clusters,", self.plane_names()),
        }
    }

    /// What `berth backup --clusters` could not include, each with the reason.
    pub fn left_out(&self) -> &[String] {
        &self.clusters.left_out
    }

    /// When it was made, in RFC 3339.
    pub fn time(&self) -> String {
        Time::from_timestamp_secs(self.archive.time).unwrap_or_default().format("%FT%TZ").to_string()
    }

    /// The names of its planes, with commas between.
    pub fn plane_names(&self) -> String {
        self.planes.iter().map(|plane| &**plane).collect::<Vec<_>>().join(", ")
    }

    /// Fails unless this host has etcd, and a Kubernetes that is not older than the backup's.
    pub(super) fn check_programs(&self) -> anyhow::Result<()> {
        let installed = find_program("etcd").and_then(|_| Kubernetes::standard())?.version;
        let minor = |text: &str| version::numbers(text).map(|numbers| numbers.into_iter().take(2).collect::<Vec<_>>());
        match self.archive.planes.iter().find(|plane| minor(&plane.kubernetes) > minor(&installed)) {
            Some(plane) => bail!("the backup needs Kubernetes {}, and {installed} is installed", plane.kubernetes),
            None => Ok(()),
        }
    }

    /// Whether the backup was made from the installation in this state folder. Installations have no id, so this
    /// compares secrets that are generated once: the bus admin's password and the planes' token signing keys.
    pub(super) fn was_made_from(&self, state: &StateFolder, current: &Settings) -> bool {
        let password = |settings: &Settings| Some(settings.users.get(&DnsLabel::fixed(ADMIN))?.password.clone());
        password(current) == password(&self.settings)
            || self.planes.iter().any(|plane| self.has_same_keys(state, plane))
    }

    /// Whether a plane in the state folder signs its tokens with the key that the backup has.
    pub(super) fn has_same_keys(&self, state: &StateFolder, plane: &DnsLabel) -> bool {
        let path = server_file(plane, ControlPlane::ACCOUNTS_KEY);
        std::fs::read(state.path.join(&path)).is_ok_and(|key| self.archive.file(&path) == Some(&key))
    }

    /// Fails if the installation that the backup was made from still runs on this host. The restored copy would take
    /// over the original's clusters.
    pub(super) async fn check_original_is_stopped(&self) -> anyhow::Result<()> {
        #[derive(Deserialize)]
        struct Server {
            port: u16,
        }
        #[derive(Deserialize)]
        struct Authority {
            certificate: Option<String>,
        }
        let (Some(Server { port }), Some(Authority { certificate })) =
            (self.platform_file(PORT_FILE), self.platform_file("ca.json"))
        else {
            return Ok(());
        };
        let server = format!("https://{}", self.settings.listen.local(port));
        let login = Login { server, ca: certificate, ..Login::default() };
        // Any HTTP answer, even a refusal, means that the server there has a certificate from the backup's authority.
        let answer = Api::new(&login).await?.probe().await;
        ensure!(
            answer.is_err_and(|error| error.code().is_none()),
            "the installation that it was made from runs at {}, and a copy would take over its clusters. Stop that first",
            login.server
        );
        Ok(())
    }

    fn platform_file<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(self.archive.file(&server_file(&DnsLabel::platform(), name))?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_input_is_not_read_to_its_end() {
        let backup = Archive::default().to_bytes();
        assert!(
            matches!(read_bounded(&backup[..], backup.len() as u64), Ok(Unchecked::Planes(read)) if read == backup)
        );
        for start in [&backup[..], file::HEADER] {
            let error = read_bounded(start.chain(io::repeat(0)), 1000).err().unwrap().to_string();
            assert!(error.contains("more than 1000 bytes"), "{error}");
        }
    }
}
