//! A control plane's *store*, its data in etcd: reads it while the control plane is serving, and replaces it
//! atomically.

use std::{
    fs,
    io::{BufRead, Read, Write},
    time::Duration,
};

use anyhow::{Context as _, ensure};
use prost::Message;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::{
    ControlPlane, Daemon, Entry,
    commands::{self, AUTHENTICATION},
    control_plane::{AUTHORITY, PROXY_AUTHORITY},
    etcd::Client,
    files,
};

/// The prefix of every key that Kubernetes stores in etcd.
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
/// How many entries of a saved store are in memory at once.
const BATCH: usize = 128;
const STOP_GRACE: Duration = Duration::from_secs(30);
/// The key under which etcd's database records the revision of its last compaction. At start-up, etcd's revision is
/// never lower than that one.
const COMPACTED: &[u8] = b"finishedCompactRev";

struct KillOnDrop<'a>(&'a Daemon);

impl Drop for KillOnDrop<'_> {
    fn drop(&mut self) {
        self.0.kill();
    }
}

impl ControlPlane {
    /// The files that must be restored for existing clients to keep working: the certificate authorities, the token
    /// signing key, the trusted issuers and the port.
    pub const IDENTITY: [&str; 5] = [AUTHORITY, PROXY_AUTHORITY, Self::ACCOUNTS_KEY, AUTHENTICATION, Self::RECORD];
    /// The file with the key that signs service account tokens. The key never changes.
    pub const ACCOUNTS_KEY: &str = commands::ACCOUNTS_KEY;

    pub(crate) async fn open_store(&self, flags: &[&str]) -> anyhow::Result<Client> {
        self.etcd.start(commands::etcd(&self.folder)?.args(flags)).await?;
        self.wait(&[&self.etcd], "etcd", || async { self.connect_etcd().map(drop) }).await?;
        Client::new(self.connect_etcd()?).await
    }

    /// Whether its folder holds etcd's data.
    pub fn has_store(&self) -> bool {
        self.folder.join("etcd/member").exists()
    }

    /// Every object as of one etcd revision. If the control plane is stopped, etcd is started for this read and stopped
    /// again.
    pub async fn read_store(&self) -> anyhow::Result<Vec<Entry>> {
        self.while_open(async { self.open_store(&[]).await?.read(REGISTRY).await }).await
    }

    /// Streams the entries that [`Self::read_store`] would return to `output`. Each is preceded by its length.
    pub async fn save_store(&self, mut output: impl Write) -> anyhow::Result<()> {
        let write = |entry: Entry| {
            output.write_all(&u32::try_from(entry.encoded_len())?.to_be_bytes())?;
            anyhow::Ok(output.write_all(&entry.encode_to_vec())?)
        };
        self.while_open(async { self.open_store(&[]).await?.visit(REGISTRY, write).await }).await?;
        Ok(output.flush()?)
    }

    /// Runs a read that opens the store, and stops etcd again if it did not run before.
    async fn while_open<T>(&self, read: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        let was_running = self.etcd.pid().is_some();
        ensure!(was_running || self.has_store(), "{} holds no data", self.folder.display());
        // If etcd is started just for this read, kill it even when the caller cancels the read, as on Ctrl-C.
        let _guard = (!was_running).then(|| KillOnDrop(&self.etcd));
        let result = tokio::time::timeout(Duration::from_secs(240), read).await.context("etcd does not answer");
        if !was_running {
            self.etcd.stop(STOP_GRACE).await?;
        }
        result?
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

    /// Fills a new store with the built-in objects from [`Self::read_defaults`], so that the API server need not create
    /// them. It does nothing if a store exists already.
    pub async fn prepare_store(&self, defaults: &[Entry]) -> anyhow::Result<()> {
        if self.folder.join("etcd").exists() {
            return Ok(());
        }
        self.open_store(&[]).await?.put_all(defaults).await
    }

    fn staging(&self) -> Self {
        Self::self_contained(&self.folder.join("staging"))
    }

    /// Builds a store with these objects in a staging folder, while the current store goes on serving.
    /// [`Self::swap_store`] then puts it in place.
    ///
    /// Their resourceVersions start at the current time in microseconds, far above any that a client has seen. So a
    /// conditional write with an old resourceVersion never matches a restored object, and a client that watches from an
    /// old one is told to list again.
    pub async fn stage_store(&self, entries: &[Entry]) -> anyhow::Result<()> {
        self.stage(async {
            let store = self.staging().open_empty().await?;
            store.put_all(entries).await?;
            ensure!(store.read(REGISTRY).await? == entries, "the new store does not hold what was put into it");
            Ok(())
        })
        .await
    }

    /// Like [`Self::stage_store`], with the output of [`Self::save_store`]. The input is read in batches, so that it
    /// need not fit in memory.
    pub async fn stage_saved_store(&self, mut input: impl BufRead) -> anyhow::Result<()> {
        self.stage(async {
            let (store, mut batch) = (self.staging().open_empty().await?, Vec::new());
            while !input.fill_buf()?.is_empty() {
                let (mut length, mut bytes) = ([0; 4], Vec::new());
                input.read_exact(&mut length)?;
                let length = u32::from_be_bytes(length);
                input.by_ref().take(length.into()).read_to_end(&mut bytes)?;
                // An entry that is cut off after its key would decode, with an empty value.
                ensure!(bytes.len() == length as usize, "the saved store ends in the middle of an object");
                batch.push(Entry::decode(&bytes[..])?);
                if batch.len() == BATCH {
                    store.put_all(&std::mem::take(&mut batch)).await?;
                }
            }
            store.put_all(&batch).await
        })
        .await
    }

    async fn stage(&self, fill: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
        let staging = self.staging();
        staging.destroy().await?;
        let filled = fill.await;
        staging.etcd.stop(STOP_GRACE).await?;
        if filled.is_err() {
            staging.destroy().await?;
        }
        filled
    }

    /// Starts an empty etcd whose revisions begin at the current time in microseconds.
    async fn open_empty(&self) -> anyhow::Result<Client> {
        let start = chrono::Utc::now().timestamp_micros();
        let (store, marker) = (self.open_store(&[]).await?, Entry { key: b"/restored".into(), value: vec![] });
        let first = store.put(&marker).await?;
        store.compact(first).await?;
        drop(store);
        self.etcd.stop(STOP_GRACE).await?;
        self.move_compaction(first, start)?;

        let store = self.open_store(&["--max-request-bytes=8388608"]).await?;
        ensure!(
            store.put(&marker).await? > start,
            "this version of etcd keeps its revision in a way that Berth does not know"
        );
        Ok(store)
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

    /// Stops the servers and puts the staged store in place. The old one stays as `etcd.replaced`, until the next swap.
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
