//! The file that `berth backup` writes: a line with the format's number, one protobuf message, and a SHA-256 of both.

use std::path::{Component, Path};

use anyhow::{Context as _, ensure};
use prost::Message;
use sha2::{Digest, Sha256};

use crate::Entry;

const MAGIC: &str = "berth-backup ";
const FORMAT: u32 = 1;
const DIGEST: usize = 32;

/// A backup: an installation's files and its planes' data at one point in time.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Archive {
    /// When it was made, in seconds since 1970.
    #[prost(int64, tag = "1")]
    pub time: i64,
    /// Files, by their paths in the state folder.
    #[prost(message, repeated, tag = "2")]
    pub files: Vec<Entry>,
    /// The planes' data.
    #[prost(message, repeated, tag = "3")]
    pub planes: Vec<SavedPlane>,
}

/// One plane's data.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct SavedPlane {
    /// The plane's name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// The Kubernetes version that wrote it.
    #[prost(string, tag = "2")]
    pub kubernetes: String,
    /// Its keys in etcd, in order.
    #[prost(message, repeated, tag = "3")]
    pub entries: Vec<Entry>,
}

impl Archive {
    /// The file's contents.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = [format!("{MAGIC}{FORMAT}\n").into_bytes(), self.encode_to_vec()].concat();
        let digest = Sha256::digest(&bytes);
        bytes.extend(digest);
        bytes
    }

    /// Whether these first bytes of a file are a backup's.
    pub fn is_recognized(start: &[u8]) -> bool {
        start.starts_with(MAGIC.as_bytes())
    }

    /// Parses a backup file, and checks its format number, its checksum and the paths in it.
    pub fn from_bytes(bytes: &[u8]) -> anyhow::Result<Self> {
        ensure!(Self::is_recognized(bytes), "it is not a file of `berth backup`");
        let damaged = "it is damaged or cut short: its checksum does not match";
        let end = bytes.iter().position(|byte| *byte == b'\n').context(damaged)?;
        let format: u32 = String::from_utf8_lossy(&bytes[MAGIC.len()..end]).parse().ok().context(damaged)?;
        ensure!(
            format == FORMAT,
            "it has format {format}, and this Berth reads format {FORMAT}. Use the Berth that made it"
        );
        let (signed, digest) = bytes.split_last_chunk::<DIGEST>().context(damaged)?;
        ensure!(Sha256::digest(signed)[..] == *digest, damaged);
        let archive = Self::decode(signed.get(end + 1..).context(damaged)?).context("it does not parse")?;
        for file in &archive.files {
            let path = String::from_utf8_lossy(&file.key);
            let is_inside = Path::new(&*path).components().all(|part| matches!(part, Component::Normal(_)));
            ensure!(is_inside, "it names {path}, which is outside the state folder");
        }
        Ok(archive)
    }

    /// One file's contents.
    pub fn file(&self, path: &Path) -> Option<&[u8]> {
        self.files.iter().find(|file| file.key == path.as_os_str().as_encoded_bytes()).map(|file| &*file.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive(path: &str) -> Archive {
        let entry = Entry { key: path.into(), value: b"x\ny".into() };
        let plane = SavedPlane { name: "platform".into(), kubernetes: "1.34.3".into(), entries: vec![entry.clone()] };
        Archive { time: 1, files: vec![entry], planes: vec![plane] }
    }

    #[test]
    fn every_changed_byte_and_every_cut_is_refused() {
        let bytes = archive("a/b").to_bytes();
        assert!(Archive::from_bytes(&bytes).unwrap() == archive("a/b"));
        for place in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[place] ^= 1;
            assert!(Archive::from_bytes(&changed).is_err() && Archive::from_bytes(&bytes[..place]).is_err(), "{place}");
        }
    }

    #[test]
    fn a_newer_format_and_a_path_that_leaves_the_folder_are_named() {
        let refusal = |bytes: &[u8]| Archive::from_bytes(bytes).err().unwrap().to_string();
        assert!(refusal(b"berth-backup 2\n").contains("format 2"));
        assert!(refusal(&archive("../a").to_bytes()).contains("../a"));
        assert!(refusal(&archive("/a").to_bytes()).contains("outside"));
    }
}
