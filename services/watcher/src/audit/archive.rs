//! The audit log's copy in the platform plane, as compressed ConfigMaps in the system namespace.
//!
//! The ConfigMap `audit-log` holds the newest entries and the index, so a single conditional write both adds entries
//! and records how far the bus' audit stream has been copied. Once it is full, its entries move to
//! `audit-log-<number>`, which never changes.

use anyhow::{Context as _, anyhow};
use berth_bus::audit::{MAX_BYTES, Position, RETENTION};
use berth_kube::{Api, Path, Resource};
use berth_model::{
    Time,
    audit::Record,
    json::{to_text, to_value},
    well_known::SYSTEM_NAMESPACE,
};
use k8s_openapi::{
    ByteString,
    api::core::v1::ConfigMap,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Preconditions},
};
use miniz_oxide::{deflate::compress_to_vec_zlib, inflate::decompress_to_vec_zlib_with_limit};
use serde::{Deserialize, Serialize};

const HEAD: &str = "audit-log";
const INDEX: &str = "index.json";
const ENTRIES: &str = "entries.zlib";
/// A ConfigMap is full once its entries reach this many bytes. Even if the last entry has the largest allowed size, the
/// ConfigMap stays below Kubernetes' limit of 1 MiB.
const FULL: usize = 256 << 10;
const LARGEST_ENTRY: usize = 512 << 10;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Index {
    /// The number of the oldest full ConfigMap. `next` is the number that the next full one will get.
    first: u64,
    next: u64,
    /// The last message of the bus' audit stream that has been archived.
    pub position: Position,
    /// The time up to which the archive is known to be complete: the stream then had no message after `position`.
    pub complete_at: Time,
}

/// The contents of one of the archive's ConfigMaps.
#[derive(Clone, Default)]
pub(super) struct Archive {
    pub index: Index,
    /// One line for each entry: its subject, a space, and its record.
    lines: String,
    /// The ConfigMap's resourceVersion; `None` until it is stored.
    pub version: Option<String>,
}

/// Formats an entry as a line of the archive. An entry above `LARGEST_ENTRY` is replaced by a shortened one.
pub(super) fn line(subject: &str, record: &Record) -> String {
    let line = format!("{subject} {}\n", to_text(record));
    if line.len() <= LARGEST_ENTRY {
        return line;
    }
    let mut short = Record::new(record.id.clone(), Default::default());
    let (old, new) = (&record.entry, &mut short.entry);
    (new.time, new.actor, new.action) = (old.time, format!("{:.300}", old.actor), format!("{:.300}", old.action));
    new.cause = format!("too large for the archive: {:.10000}", old.to_string());
    short.id.truncate(short.id.floor_char_boundary(300));
    format!("{subject} {}\n", to_text(short))
}

fn numbered(number: u64) -> String {
    format!("{HEAD}-{number}")
}

impl Archive {
    /// Reads the ConfigMap with the newest entries. Returns an empty archive if it does not exist yet.
    pub async fn open(api: &Api) -> anyhow::Result<Self> {
        Ok(Self::read(api, HEAD).await?.unwrap_or_default())
    }

    async fn read(api: &Api, name: &str) -> anyhow::Result<Option<Self>> {
        let stored = api.get_as::<ConfigMap>(SYSTEM_NAMESPACE, name).await?;
        let parsed = stored.map(Self::parse).transpose();
        parsed.with_context(|| format!("the ConfigMap {SYSTEM_NAMESPACE}/{name} is damaged, and has to be deleted"))
    }

    fn parse(stored: ConfigMap) -> anyhow::Result<Self> {
        let index = stored.data.and_then(|mut data| data.remove(INDEX)).context("it has no index")?;
        let entries = stored.binary_data.and_then(|mut data| data.remove(ENTRIES)).context("it has no entries")?;
        let lines = decompress_to_vec_zlib_with_limit(&entries.0, 1 << 20).map_err(|error| anyhow!("{error}"))?;
        let version = stored.metadata.resource_version;
        Ok(Self { index: serde_json::from_str(&index)?, lines: String::from_utf8(lines)?, version })
    }

    fn config_map(&self, name: &str) -> ConfigMap {
        let (name, namespace) = (Some(name.into()), Some(SYSTEM_NAMESPACE.into()));
        ConfigMap {
            metadata: ObjectMeta { name, namespace, resource_version: self.version.clone(), ..ObjectMeta::default() },
            data: Some([(INDEX.into(), to_text(&self.index))].into()),
            binary_data: Some([(ENTRIES.into(), ByteString(compress_to_vec_zlib(self.lines.as_bytes(), 4)))].into()),
            immutable: None,
        }
    }

    /// The numbers of all ConfigMaps, oldest first and ending with this one's.
    pub fn numbers(&self) -> std::ops::RangeInclusive<u64> {
        self.index.first..=self.index.next
    }

    /// Returns the subjects and records in the ConfigMap with this number.
    pub async fn entries(&self, api: &Api, number: u64) -> anyhow::Result<Vec<(String, Record)>> {
        if number == self.index.next {
            return Ok(self.own_entries());
        }
        Ok(Self::read(api, &numbered(number)).await?.unwrap_or_default().own_entries())
    }

    fn own_entries(&self) -> Vec<(String, Record)> {
        let parts = self.lines.lines().filter_map(|line| line.split_once(' '));
        parts.filter_map(|(subject, json)| Some((subject.into(), Record::parse(json.as_bytes())?))).collect()
    }

    /// Stores as many of these messages as fit into one ConfigMap, and returns their count. It fails if another watcher
    /// has written to the archive meanwhile.
    pub async fn append(&mut self, api: &Api, messages: &[(Position, String)], read_at: Time) -> anyhow::Result<usize> {
        let (mut new, mut count) = (self.clone(), 0);
        if new.lines.len() >= FULL {
            new.rotate(api).await?;
        }
        while let Some((position, line)) = messages.get(count).filter(|_| new.lines.len() < FULL) {
            new.lines += line;
            (new.index.position, count) = (position.clone(), count + 1);
        }
        new.index.complete_at = if count == messages.len() { read_at } else { new.index.position.stored };
        let config_map = new.config_map(HEAD);
        let stored: ConfigMap = match new.version {
            None => api.create_as(&config_map).await?,
            Some(_) => serde_json::from_value(api.merge(&Path::of(&config_map), &to_value(&config_map)).await?)?,
        };
        *self = Self { version: stored.metadata.resource_version, ..new };
        Ok(count)
    }

    /// Moves the entries to a new numbered ConfigMap, and deletes the oldest ConfigMaps that exceed the log's limits on
    /// age and size.
    async fn rotate(&mut self, api: &Api) -> anyhow::Result<()> {
        loop {
            let name = numbered(self.index.next);
            self.index.next += 1;
            // The ConfigMap may exist from an earlier attempt. Reuse it if it has the same entries. Otherwise leave it
            // as it is, and try the next number.
            match Self::read(api, &name).await? {
                Some(other) if other.lines != self.lines => continue,
                Some(_) => {}
                None => drop(api.create_as(&Self { version: None, ..self.clone() }.config_map(&name)).await?),
            }
            break;
        }
        self.lines.clear();
        while self.index.first < self.index.next {
            let name = numbered(self.index.first);
            let is_within_retention = |oldest: Self| oldest.index.complete_at + RETENTION > chrono::Utc::now();
            let fits = self.index.next - self.index.first <= MAX_BYTES / FULL as u64;
            if fits && Self::read(api, &name).await?.is_some_and(is_within_retention) {
                break;
            }
            api.delete_if(&Resource::CONFIG_MAPS.object(SYSTEM_NAMESPACE, &name), Preconditions::default()).await?;
            self.index.first += 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use berth_model::audit::Entry;

    use super::*;

    #[test]
    fn any_entry_fits_and_comes_back() {
        let record = |cause: String| Record::new("id".into(), Entry { cause, ..Entry::default() });
        let lines = ["two\nlines ö".into(), "x".repeat(2 << 20)].map(|cause| line("berth.audit.a.b", &record(cause)));
        let archive = Archive { lines: lines.concat(), ..Archive::default() };
        let entries = Archive::parse(archive.config_map(HEAD)).unwrap().own_entries();
        assert_eq!((&*entries[0].0, &*entries[0].1.entry.cause), ("berth.audit.a.b", "two\nlines ö"));
        assert!(entries[1].1.entry.cause.starts_with("too large") && entries[1].1.id == "id");
    }
}
