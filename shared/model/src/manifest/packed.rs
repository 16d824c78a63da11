//! Compresses objects that would otherwise be too large for an API server to store.

use std::io::{self, Read, Write};

use data_encoding::BASE64;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Serialize, de::DeserializeOwned};

use super::MAX_BUNDLE_BYTES;

/// Compresses bytes with gzip.
pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(2));
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("a Vec takes every write")
}

/// A value as JSON, compressed, in base64.
pub fn pack(value: &impl Serialize) -> io::Result<String> {
    Ok(BASE64.encode(&gzip(&serde_json::to_vec(value)?)))
}

/// Reads what [`pack`] has written.
pub fn unpack<T: DeserializeOwned>(text: &[u8]) -> io::Result<T> {
    let (compressed, mut json) = (BASE64.decode(text).map_err(io::Error::other)?, Vec::new());
    // Allow more than the limit on a Bundle's files, because escaping can make the JSON larger than the original YAML.
    GzDecoder::new(&compressed[..]).take(4 * MAX_BUNDLE_BYTES as u64).read_to_end(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}
