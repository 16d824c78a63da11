//! The file of `berth backup --clusters`, which is written and read a piece at a time.
//!
//! It is a line with the format's number, a tar archive, and a SHA-256 of both. The archive has:
//!
//! | Entry | Holds |
//! |---|---|
//! | `planes` | A whole backup without clusters |
//! | `clusters/<n>` | One part of a cluster's data. They follow in the order of the index. |
//! | `index.json` | The [`Index`] |

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::fs::FileExt,
    sync::Arc,
};

use anyhow::{Context as _, ensure};
use berth_provider::drivers::saved::SavedData;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The file's first line. A release that knows only format 1 sees the 2, and reports that it cannot read the file.
pub const HEADER: &[u8] = b"berth-backup 2\n";
const DIGEST_BYTES: u64 = 32;

/// Lists the clusters whose data is in a backup, and what was left out.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Index {
    pub clusters: Vec<SavedCluster>,
    /// A description of each thing that is not in the backup, with the reason.
    pub left_out: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct SavedCluster {
    /// Its Cluster's uid.
    pub uid: String,
    pub data: SavedData,
    /// How many parts it has.
    pub parts: usize,
}

/// A writer that computes the checksum and the size of what is written through it.
struct Hashing<W> {
    output: W,
    hash: Sha256,
    size: u64,
}

impl<W: Write> Hashing<W> {
    fn new(output: W) -> Self {
        Self { output, hash: Sha256::new(), size: 0 }
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.output.write(bytes)?;
        self.hash.update(&bytes[..written]);
        self.size += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

pub struct Writer<W: Write> {
    archive: tar::Builder<Hashing<W>>,
    parts: usize,
}

impl<W: Write> Writer<W> {
    pub fn new(output: W, planes: &[u8]) -> io::Result<Self> {
        let mut output = Hashing::new(output);
        output.write_all(HEADER)?;
        let mut writer = Self { archive: tar::Builder::new(output), parts: 0 };
        writer.append("planes", planes.len() as u64, planes).map(|()| writer)
    }

    fn append(&mut self, name: &str, size: u64, contents: impl Read) -> io::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o600);
        self.archive.append_data(&mut header, name, contents)
    }

    pub fn add_part(&mut self, mut part: File) -> io::Result<()> {
        part.rewind()?;
        self.parts += 1;
        self.append(&format!("clusters/{}", self.parts), part.metadata()?.len(), part)
    }

    /// Returns the file's size.
    pub fn finish(mut self, index: &Index) -> io::Result<u64> {
        let index = serde_json::to_vec(index)?;
        self.append("index.json", index.len() as u64, &index[..])?;
        let Hashing { mut output, hash, size } = self.archive.into_inner()?;
        output.write_all(&hash.finalize())?;
        output.flush().map(|()| size + DIGEST_BYTES)
    }
}

/// A byte range of the file.
pub struct Part {
    file: Arc<File>,
    start: u64,
    end: u64,
}

impl Read for Part {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = (self.end - self.start).min(buffer.len() as u64) as usize;
        let read = self.file.read_at(&mut buffer[..length], self.start)?;
        if read == 0 && length > 0 {
            return Err(io::Error::other("the backup has become shorter since it was checked"));
        }
        self.start += read as u64;
        Ok(read)
    }
}

impl Part {
    fn into_bytes(mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_to_end(&mut bytes).map(|_| bytes)
    }
}

/// The clusters' data in a file that has been checked.
#[derive(Default)]
pub struct Contents {
    pub clusters: Vec<(SavedCluster, Vec<Part>)>,
    pub left_out: Vec<String>,
}

/// Verifies the file's checksum. Returns the backup of the planes in it, and where the clusters' data is.
pub fn open(file: File) -> anyhow::Result<(Vec<u8>, Contents)> {
    let (damaged, file) = ("it is damaged or cut short: its checksum does not match", Arc::new(file));
    let byte_range = |start, end| Part { file: file.clone(), start, end };
    let hashed_length = file.metadata()?.len().checked_sub(DIGEST_BYTES).context(damaged)?;
    let mut check = Hashing::new(io::sink());
    io::copy(&mut byte_range(0, hashed_length), &mut check)?;
    ensure!(
        check.hash.finalize()[..] == byte_range(hashed_length, hashed_length + DIGEST_BYTES).into_bytes()?,
        damaged
    );

    let (offset, mut parts) = (HEADER.len() as u64, Vec::new());
    (&*file).seek(SeekFrom::Start(offset))?;
    for entry in tar::Archive::new(&*file).entries()? {
        let entry = entry.context("it does not parse")?;
        let start = offset + entry.raw_file_position();
        parts.push(byte_range(start, start.saturating_add(entry.size())));
    }
    let index = parts.pop().context("it is empty")?.into_bytes()?;
    let Index { clusters, left_out } = serde_json::from_slice(&index).context("its index does not parse")?;
    let mut parts = parts.into_iter();
    let planes = parts.next().context("it has no planes")?.into_bytes()?;
    let with_parts = |cluster: SavedCluster| {
        let cluster_parts = parts.by_ref().take(cluster.parts).collect();
        (cluster, cluster_parts)
    };
    Ok((planes, Contents { clusters: clusters.into_iter().map(with_parts).collect(), left_out }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file_with(bytes: &[u8]) -> File {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        file
    }

    #[test]
    fn each_cluster_gets_its_own_parts_back_and_a_change_or_a_cut_is_refused() {
        let cluster = |parts| {
            let data = serde_json::from_str(r#"{"local": {"files": {}}}"#).unwrap();
            SavedCluster { uid: "uid".into(), data, parts }
        };
        let mut bytes = Vec::new();
        let mut writer = Writer::new(&mut bytes, b"planes").unwrap();
        let parts = [vec![1; 700], vec![], vec![3; 512]];
        parts.iter().for_each(|part| writer.add_part(file_with(part)).unwrap());
        let size = writer.finish(&Index { clusters: vec![cluster(2), cluster(1)], left_out: vec!["x".into()] });
        assert_eq!(size.unwrap(), bytes.len() as u64);

        let (planes, Contents { clusters, left_out }) = open(file_with(&bytes)).unwrap();
        let read = |(_, parts): (_, Vec<Part>)| parts.into_iter().map(|part| part.into_bytes().unwrap()).collect();
        let found: Vec<Vec<Vec<u8>>> = clusters.into_iter().map(read).collect();
        assert_eq!(found, [&parts[..2], &parts[2..]]);
        assert_eq!((planes, left_out), (b"planes".to_vec(), vec!["x".to_owned()]));
        for place in (0..bytes.len()).step_by(97).chain([bytes.len() - 1]) {
            let mut changed = bytes.clone();
            changed[place] ^= 1;
            assert!(open(file_with(&changed)).is_err() && open(file_with(&bytes[..place])).is_err(), "{place}");
        }
    }
}
