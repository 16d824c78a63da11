//! Every write to a control plane, in order, read from etcd itself. A watch on the API server would miss some writes
//! when that server restarts.

use std::{
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, bail};
use berth_tests::Value;
use prost::Message;
use tokio::net::UnixStream;

/// The key prefixes that an API server writes by itself, even when it is idle.
const OWN_WRITES: [&str; 3] = ["/registry/leases/", "/registry/masterleases/", "/registry/events/"];

#[derive(Clone, Debug)]
pub enum Record {
    /// A key below `/registry/` and its object, which is `null` unless it is stored as JSON.
    Put(String, Value),
    Removed(String),
    /// The data in etcd was replaced by a restore. The records that follow are its new contents.
    Restored,
}

#[derive(Message)]
struct WatchRequest {
    #[prost(message, required, tag = "1")]
    create: Create,
}

#[derive(Message)]
struct Create {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    range_end: String,
    #[prost(int64, tag = "3")]
    start_revision: i64,
}

#[derive(Message)]
struct WatchResponse {
    #[prost(int64, tag = "5")]
    compact_revision: i64,
    #[prost(message, repeated, tag = "11")]
    events: Vec<Event>,
}

#[derive(Message)]
struct Event {
    #[prost(bool, tag = "1")]
    is_removal: bool,
    #[prost(message, required, tag = "2")]
    entry: Entry,
}

#[derive(Message)]
struct Entry {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(int64, tag = "3")]
    revision: i64,
    #[prost(bytes = "vec", tag = "5")]
    value: Vec<u8>,
}

/// Watches the etcd of the control plane in this folder from its first revision, and reconnects for ever.
pub async fn follow(folder: PathBuf, mut record: impl FnMut(Record)) {
    let mut next = 1;
    loop {
        let _ = watch(&folder, &mut next, &mut record).await;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn watch(folder: &Path, next: &mut i64, record: &mut impl FnMut(Record)) -> anyhow::Result<()> {
    // The folder's path is too long for a Unix socket's address, so reach it through a file descriptor.
    let folder = std::fs::File::open(folder)?;
    let socket = UnixStream::connect(format!("/proc/self/fd/{}/etcd:2379", folder.as_raw_fd())).await?;
    let (client, connection) = h2::client::handshake(socket).await?;
    tokio::spawn(connection);
    let head = http::Request::post("http://etcd/etcdserverpb.Watch/Watch").header("content-type", "application/grpc");
    let (response, mut sending) = client.ready().await?.send_request(head.body(())?, false)?;
    let create = Create { key: "/registry/".into(), range_end: "/registry0".into(), start_revision: *next };
    let request = WatchRequest { create }.encode_to_vec();
    sending.send_data([&[0][..], &(request.len() as u32).to_be_bytes(), &request].concat().into(), false)?;

    let (mut body, mut unread) = (response.await?.into_body(), Vec::new());
    loop {
        let chunk = body.data().await.context("the watch has ended")??;
        body.flow_control().release_capacity(chunk.len())?;
        unread.extend_from_slice(&chunk);
        while let Some(frame) = take_frame(&mut unread) {
            let response = WatchResponse::decode(&frame[..])?;
            if response.compact_revision > 0 {
                *next = response.compact_revision;
                record(Record::Restored);
                bail!("the revision is gone");
            }
            for Event { is_removal, entry } in response.events {
                *next = entry.revision + 1;
                if !OWN_WRITES.iter().any(|own| entry.key.starts_with(own)) {
                    let key = entry.key.trim_start_matches("/registry/").into();
                    let object = serde_json::from_slice(&entry.value).unwrap_or_default();
                    record(if is_removal { Record::Removed(key) } else { Record::Put(key, object) });
                }
            }
        }
    }
}

/// Removes the next complete gRPC message from the buffer. Each is preceded by a flag byte and a four-byte length.
fn take_frame(unread: &mut Vec<u8>) -> Option<Vec<u8>> {
    let end = 5 + u32::from_be_bytes(unread.get(1..5)?.try_into().ok()?) as usize;
    (unread.len() >= end).then(|| unread.drain(..end).skip(5).collect())
}
