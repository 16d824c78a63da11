//! The few calls of etcd's gRPC API that a backup, a restore and a supervisor need.

use anyhow::{Context as _, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use h2::client::SendRequest;
use prost::Message;

/// How many keys are read in one call.
const PAGE: i64 = 500;
const IN_FLIGHT: usize = 32;

/// A key and its value.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Entry {
    /// The key.
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
    /// The value.
    #[prost(bytes = "vec", tag = "2")]
    pub value: Vec<u8>,
}

#[derive(Message)]
struct RangeRequest {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    range_end: Vec<u8>,
    #[prost(int64, tag = "3")]
    limit: i64,
    #[prost(int64, tag = "4")]
    revision: i64,
}

#[derive(Message)]
struct RangeResponse {
    #[prost(message, required, tag = "1")]
    header: Header,
    #[prost(message, repeated, tag = "2")]
    kvs: Vec<KeyValue>,
    #[prost(bool, tag = "3")]
    more: bool,
}

#[derive(Message)]
struct KeyValue {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = "5")]
    value: Vec<u8>,
    #[prost(int64, tag = "6")]
    lease: i64,
}

#[derive(Message)]
struct CompactionRequest {
    #[prost(int64, tag = "1")]
    revision: i64,
    #[prost(bool, tag = "2")]
    physical: bool,
}

/// Any response of etcd's, with only the header that they all start with.
#[derive(Message)]
struct Response {
    #[prost(message, required, tag = "1")]
    header: Header,
}

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = "2")]
    member_id: u64,
    #[prost(int64, tag = "3")]
    revision: i64,
}

#[derive(Message)]
pub(crate) struct Status {
    #[prost(message, required, tag = "1")]
    header: Header,
    /// Each active alarm, as text.
    #[prost(string, repeated, tag = "8")]
    errors: Vec<String>,
}

impl Status {
    pub fn has_space_alarm(&self) -> bool {
        self.errors.iter().any(|error| error.contains("NOSPACE"))
    }
}

#[derive(Message)]
struct AlarmRequest {
    #[prost(int32, tag = "1")]
    action: i32,
    #[prost(uint64, tag = "2")]
    member_id: u64,
    #[prost(int32, tag = "3")]
    alarm: i32,
}

pub(crate) struct Client(SendRequest<Bytes>);

impl Client {
    pub async fn new(socket: std::os::unix::net::UnixStream) -> anyhow::Result<Self> {
        socket.set_nonblocking(true)?;
        let (sender, connection) = h2::client::handshake(tokio::net::UnixStream::from_std(socket)?).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    async fn call<Reply: Message + Default>(&self, method: &str, request: &impl Message) -> anyhow::Result<Reply> {
        self.call_service("KV", method, request).await
    }

    async fn call_service<Reply: Message + Default>(
        &self,
        service: &str,
        method: &str,
        request: &impl Message,
    ) -> anyhow::Result<Reply> {
        let head = http::Request::post(format!("http://etcd/etcdserverpb.{service}/{method}"))
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        let (response, mut body) = self.0.clone().ready().await?.send_request(head.body(())?, false)?;
        let length = u32::try_from(request.encoded_len())?.to_be_bytes();
        body.send_data([&[0][..], &length, &request.encode_to_vec()].concat().into(), true)?;

        let ((head, mut body), mut frame) = (response.await?.into_parts(), Vec::new());
        while let Some(chunk) = body.data().await.transpose()? {
            body.flow_control().release_capacity(chunk.len())?;
            frame.extend_from_slice(&chunk);
        }
        // The gRPC status is in the trailers or, if the call failed at once, in the headers.
        let status = body.trailers().await?.unwrap_or(head.headers);
        let text = |name| status.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        ensure!(text("grpc-status") == "0", "etcd refuses {method}: {}", text("grpc-message"));
        Ok(Reply::decode(frame.get(5..).context("etcd's answer is cut short")?)?)
    }

    /// The entries under a prefix that ends in `/`, all as of one revision. Keys that have a lease, such as those of
    /// Events, are left out.
    pub async fn read(&self, prefix: &str) -> anyhow::Result<Vec<Entry>> {
        let mut all = Vec::new();
        self.visit(prefix, |entry| {
            all.push(entry);
            Ok(())
        })
        .await?;
        Ok(all)
    }

    /// Like [`Self::read`], with only one page of keys in memory.
    pub async fn visit(&self, prefix: &str, mut take: impl FnMut(Entry) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let range_end = format!("{}0", prefix.trim_end_matches('/')).into();
        let mut request = RangeRequest { key: prefix.into(), range_end, limit: PAGE, revision: 0 };
        loop {
            let page: RangeResponse = self.call("Range", &request).await?;
            if request.revision == 0 {
                request.revision = page.header.revision;
            }
            request.key = page.kvs.last().map(|last| [&last.key[..], &[0]].concat()).unwrap_or_default();
            let mut unleased = page.kvs.into_iter().filter(|pair| pair.lease == 0);
            unleased.try_for_each(|KeyValue { key, value, .. }| take(Entry { key, value }))?;
            if !page.more {
                return Ok(());
            }
        }
    }

    /// Returns the revision of the write.
    pub async fn put(&self, entry: &Entry) -> anyhow::Result<i64> {
        Ok(self.call::<Response>("Put", entry).await?.header.revision)
    }

    pub async fn put_all(&self, entries: &[Entry]) -> anyhow::Result<()> {
        let puts = futures::stream::iter(entries).map(|entry| self.put(entry)).buffer_unordered(IN_FLIGHT);
        puts.try_for_each(async |_| Ok(())).await
    }

    /// This member's status. The call needs no quorum, and writes nothing.
    pub async fn status(&self) -> anyhow::Result<Status> {
        self.call_service("Maintenance", "Status", &()).await
    }

    /// Compacts and defragments the database to free space, and then disarms the NOSPACE alarm.
    pub async fn clear_space_alarm(&self) -> anyhow::Result<()> {
        const DEACTIVATE: i32 = 2;
        const NOSPACE: i32 = 1;
        let Header { member_id, revision } = self.status().await?.header;
        // Ignore an error: compaction fails if nothing was written since the last compaction.
        let _ = self.compact(revision).await;
        self.call_service::<()>("Maintenance", "Defragment", &()).await?;
        self.call_service("Maintenance", "Alarm", &AlarmRequest { action: DEACTIVATE, member_id, alarm: NOSPACE }).await
    }

    pub async fn compact(&self, revision: i64) -> anyhow::Result<()> {
        self.call::<Response>("Compact", &CompactionRequest { revision, physical: true }).await.map(drop)
    }
}
