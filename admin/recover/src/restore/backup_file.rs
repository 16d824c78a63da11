//! A parsed backup, and the checks that come before a restore changes anything.

use std::{io::Read, path::Path};

use anyhow::{Context as _, bail, ensure};
use berth_bus::accounts::ADMIN;
use berth_host::{Archive, ControlPlane, Kubernetes, find_program};
use berth_install::{Settings, StateFolder};
use berth_kube::{Api, Login};
use berth_model::{DnsLabel, Time, version};
use serde::{Deserialize, de::DeserializeOwned};

use crate::backup::server_file;

/// The file of a plane's servers that holds their port.
pub(super) const PORT_FILE: &str = "control-plane.json";

/// The most that is read from a pipe: twice what etcd lets one plane store.
const PIPE_LIMIT: u64 = 4 << 30;

/// A backup that is complete, and that this version of Berth understands.
pub struct Backup {
    /// The name of its file, for messages.
    pub(super) name: String,
    pub(super) archive: Archive,
    pub(super) settings: Settings,
    /// In the archive's order.
    pub(super) planes: Vec<DnsLabel>,
}

/// Reads a backup's bytes. An input that does not start like one is not read on, and neither is one above the limit.
fn read_bounded(mut input: impl Read, limit: u64) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.by_ref().take(64).read_to_end(&mut bytes)?;
    if Archive::is_recognized(&bytes) {
        input.take(limit).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= limit, "it has more than {limit} bytes. Give a larger backup as a file");
    }
    Ok(bytes)
}

impl Backup {
    /// Reads and parses a backup. `file_size` is `None` for a pipe, which might never end and so has a limit.
    pub fn read(name: &str, input: impl Read, file_size: Option<u64>) -> anyhow::Result<Self> {
        let bytes = read_bounded(input, file_size.unwrap_or_default().max(PIPE_LIMIT));
        Self::parse(name, &bytes.with_context(|| format!("cannot read {name}"))?)
    }

    /// Parses the contents of a backup file. Messages call the file by `name`.
    fn parse(name: &str, bytes: &[u8]) -> anyhow::Result<Self> {
        let parse = || {
            let archive = Archive::from_bytes(bytes)?;
            let settings = archive.file(Path::new("settings.json")).unwrap_or_default();
            let settings: Settings = serde_json::from_slice(settings).context("its settings do not parse")?;
            ensure!(settings.is_understood(), "it was made by a newer Berth");
            let planes = archive.planes.iter().map(|plane| plane.name.parse()).collect::<Result<_, _>>()?;
            Ok(Self { name: name.into(), archive, settings, planes })
        };
        parse().with_context(|| format!("nothing was changed: {name} cannot be used"))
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

    /// Whether it was made from the installation in this state folder. Installations have no id, so this compares
    /// secrets that are generated once: the bus admin's password and the planes' token signing keys.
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

    /// Fails if the installation that it was made from still runs on this host. The restored copy would take over the
    /// original's clusters.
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
        assert_eq!(read_bounded(&backup[..], backup.len() as u64).unwrap(), backup);
        let error = read_bounded(backup.chain(std::io::repeat(0)), 1000).unwrap_err().to_string();
        assert!(error.contains("more than 1000 bytes"), "{error}");
    }
}
