//! A control plane's data: read while it serves, and replaced in one step.

use std::{fs, time::Duration};

use anyhow::{Context as _, ensure};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::{
    ControlPlane, Entry,
    commands::{self, AUTHENTICATION},
    control_plane::{AUTHORITY, PROXY_AUTHORITY, RECORD},
    etcd::Client,
    files,
};

/// All that Kubernetes stores is under this.
const REGISTRY: &str = "/registry/";
/// The resources whose built-in objects are the same in every new cluster of a release.
const DEFAULTS: [&str; 7] = [
    "clusterroles",
    "clusterrolebindings",
    "roles",
    "rolebindings",
    "flowschemas",
    "prioritylevelconfigurations",
    "priorityclasses",
];
const STOPPING: Duration = Duration::from_secs(30);
/// The key under which etcd's database records the revision of its last compaction. etcd never starts below that.
const COMPACTED: &[u8] = b"finishedCompactRev";

impl ControlPlane {
    /// The files that must be restored for existing clients to keep working: the certificate authorities, the token
    /// signing key, the trusted issuers and the port.
    pub const IDENTITY: [&str; 5] = [AUTHORITY, PROXY_AUTHORITY, Self::ACCOUNTS_KEY, AUTHENTICATION, RECORD];
    /// The key that signs its tokens, which never changes.
    pub const ACCOUNTS_KEY: &str = commands::ACCOUNTS_KEY;

    async fn open_store(&self, flags: &[&str]) -> anyhow::Result<Client> {
        self.etcd.start(commands::etcd(&self.folder)?.args(flags)).await?;
        self.wait(&[&self.etcd], "etcd", || async { self.reach_etcd().map(drop) }).await?;
        Client::new(self.reach_etcd()?).await
    }

    /// Every object as of one moment. If the control plane is stopped, etcd runs just for this.
    pub async fn read_store(&self) -> anyhow::Result<Vec<Entry>> {
        let was_running = self.etcd.pid().is_some();
        ensure!(was_running || self.folder.join("etcd/member").exists(), "{} holds no data", self.folder.display());
        let read = async { self.open_store(&[]).await?.read(REGISTRY).await };
        let entries = tokio::time::timeout(Duration::from_secs(240), read).await.context("etcd does not answer");
        if !was_running {
            self.etcd.stop(STOPPING).await?;
        }
        entries?
    }

    /// The built-in objects that every new cluster of one release creates for itself. Namespaces are left out, since
    /// tools tell clusters apart by the uid of `kube-system`.
    pub async fn read_defaults(&self) -> anyhow::Result<Vec<Entry>> {
        let mut entries = self.read_store().await?;
        let is_default =
            |key: &[u8]| DEFAULTS.iter().any(|resource| key.starts_with(format!("{REGISTRY}{resource}/").as_bytes()));
        entries.retain(|entry| is_default(&entry.key));
        Ok(entries)
    }

    /// Starts a new store with another cluster's defaults, which saves its servers that work. An old store is left alone.
    pub async fn prepare_store(&self, defaults: &[Entry]) -> anyhow::Result<()> {
        if self.folder.join("etcd").exists() {
            return Ok(());
        }
        self.open_store(&[]).await?.put_all(defaults).await
    }

    fn staging(&self) -> Self {
        Self::self_contained(&self.folder.join("staging"))
    }

    /// Builds a store with these objects beside the present one, which goes on serving.
    ///
    /// Their resourceVersions start at the present time in microseconds, far above any that a client has seen.
    /// So no old version matches a restored object, and a watch from one is told to list again.
    pub async fn stage_store(&self, entries: &[Entry]) -> anyhow::Result<()> {
        let staging = self.staging();
        staging.destroy().await?;
        let filled = staging.fill(entries, chrono::Utc::now().timestamp_micros()).await;
        staging.etcd.stop(STOPPING).await?;
        if filled.is_err() {
            staging.destroy().await?;
        }
        filled
    }

    async fn fill(&self, entries: &[Entry], start: i64) -> anyhow::Result<()> {
        let (store, marker) = (self.open_store(&[]).await?, Entry { key: b"/restored".into(), value: vec![] });
        let first = store.put(&marker).await?;
        store.compact(first).await?;
        drop(store);
        self.etcd.stop(STOPPING).await?;
        self.move_compaction(first, start)?;

        let store = &self.open_store(&["--max-request-bytes=8388608"]).await?;
        ensure!(
            store.put(&marker).await? > start,
            "this version of etcd keeps its revision in a way that Berth does not know"
        );
        store.put_all(entries).await?;
        ensure!(store.read(REGISTRY).await? == entries, "the new store does not hold what was put into it");
        Ok(())
    }

    /// Makes the stopped, new etcd continue from revision `to`, by editing its record of the last compaction. etcd's
    /// API has no call that sets the revision, and `etcdutl snapshot restore --bump-revision` would be one more program
    /// to install. The database is tiny and its pages carry no checksum, and the caller checks the result.
    fn move_compaction(&self, from: i64, to: i64) -> anyhow::Result<()> {
        let file = self.folder.join("etcd/member/snap/db");
        let (mut database, note) = (fs::read(&file)?, [COMPACTED, &from.to_be_bytes()].concat());
        for start in 0..database.len() {
            if database[start..].starts_with(&note) {
                database[start + COMPACTED.len()..][..8].copy_from_slice(&to.to_be_bytes());
            }
        }
        files::write(&file, database).map(drop)
    }

    /// Stops the servers and puts the staged store in place. The old one stays as `etcd.replaced`, until the next time.
    pub async fn swap_store(&self) -> anyhow::Result<()> {
        self.stop().await?;
        let (staging, data, old) = (self.staging(), self.folder.join("etcd"), self.folder.join("etcd.replaced"));
        let new = staging.folder.join("etcd");
        if data.exists() {
            files::remove(&old)?;
            // Exchange the two folders atomically if the file system can. A crash between two renames would leave no
            // store, and the next start would create an empty one.
            if renameat_with(CWD, &new, CWD, &data, RenameFlags::EXCHANGE).is_ok() {
                fs::rename(&new, &old)?;
                return staging.destroy().await;
            }
            fs::rename(&data, &old)?;
        }
        fs::rename(&new, &data)?;
        staging.destroy().await
    }
}
