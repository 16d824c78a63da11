//! The streams' settings.

use std::time::Duration;

use anyhow::Context as _;
use async_nats::jetstream::stream::{Config, DiscardPolicy, PersistenceMode, RetentionPolicy, Stream};
use berth_model::{
    DnsLabel, Key,
    kinds::{Plane, PlaneSpec},
};

use crate::{Bus, accounts::OWN_SERVER, audit, subjects};

const MIB: i64 = 1 << 20;
const DAY: Duration = Duration::from_secs(24 * 3600);

impl Bus {
    /// Makes the streams that all planes share, or brings their settings up to date.
    pub async fn ensure_shared_streams(&self, replicas: usize) -> anyhow::Result<()> {
        let stream = |name: &str, subject: String| Config {
            name: name.into(),
            subjects: vec![subject],
            num_replicas: replicas,
            ..Config::default()
        };
        // The state stream has no limit on age or size, because a limit would evict the state of an object that still
        // exists.
        let mut state =
            Config { max_messages_per_subject: 1, ..stream(subjects::STATE_STREAM, subjects::ALL_STATE.into()) };
        state.subjects.push(subjects::ALL_INBOXES.into());
        let results =
            Config { max_age: DAY, max_bytes: 64 * MIB, ..stream(subjects::RESULT_STREAM, subjects::result("*", "*")) };
        let audit = Config {
            max_age: audit::RETENTION,
            max_bytes: audit::MAX_BYTES as i64,
            ..stream(subjects::AUDIT_STREAM, subjects::ALL_AUDIT.into())
        };
        let journal =
            Config { max_messages_per_subject: 1, ..stream(subjects::JOURNAL_STREAM, subjects::journal("*")) };
        for config in [results, journal, audit] {
            self.ensure_stream(config).await?;
        }
        if self.has_async_state() && replicas == 1 {
            state.persist_mode = Some(PersistenceMode::Async);
            // NATS cannot change the persistence mode of an existing stream, so delete the stream. The watchers fill
            // the new one from their planes.
            if let Ok(old) = self.jetstream.get_stream(&state.name).await
                && old.cached_info().config.persist_mode != state.persist_mode
            {
                self.jetstream.delete_stream(&state.name).await?;
            }
        }
        self.ensure_stream(state).await.map(drop)
    }

    /// Whether the state stream can be persisted asynchronously although the server has `sync_interval: always`, which
    /// NATS allows from 2.12. The last messages may then be lost in a crash. That is acceptable, because state can be
    /// rebuilt from the planes, and `marker.rs` detects the restart.
    pub(crate) fn has_async_state(&self) -> bool {
        self.client.server_info().server_name == OWN_SERVER && self.client.is_server_compatible(2, 12, 0)
    }

    /// Makes a user's queue of events. A full queue refuses new events and keeps the old.
    pub(crate) async fn ensure_apply_stream(
        &self,
        plane: &DnsLabel,
        user: &DnsLabel,
        replicas: usize,
    ) -> anyhow::Result<Stream<()>> {
        self.ensure_stream(Config {
            name: subjects::apply_stream(plane, user),
            subjects: vec![subjects::apply(plane, user)],
            retention: RetentionPolicy::WorkQueue,
            discard: DiscardPolicy::New,
            max_messages: 50_000,
            max_bytes: 32 * MIB,
            num_replicas: replicas,
            ..Config::default()
        })
        .await
    }

    /// Whether a user's queue exists and has its consumer.
    pub async fn has_queue(&self, plane: &DnsLabel, user: &DnsLabel) -> bool {
        // Until the server has loaded the new user's permissions, it does not answer this call at all, so use a short
        // timeout.
        tokio::time::timeout(Duration::from_millis(250), self.queued(plane, user))
            .await
            .is_ok_and(|count| count.is_ok())
    }

    /// How many of a user's events have no result yet. Only the plane's watcher may ask.
    pub async fn queued(&self, plane: &DnsLabel, user: &DnsLabel) -> anyhow::Result<u64> {
        let stream = self.stream(&subjects::apply_stream(plane, user)).await?;
        let info = stream.consumer_info(subjects::APPLY_CONSUMER).await?;
        Ok(info.num_pending + info.num_ack_pending as u64)
    }

    /// How many messages the state stream or the audit log holds. Only `admin` may ask.
    pub async fn stream_size(&self, name: &str) -> anyhow::Result<u64> {
        let api = self.read_api();
        Ok(api.get_stream(name).await?.cached_info().state.messages)
    }

    /// Whether a plane is synced, as its watcher last published. Only `admin` may ask.
    pub async fn plane_marker(&self, plane: &DnsLabel) -> anyhow::Result<PlaneSpec> {
        let api = self.read_api();
        let (stream, key) = (api.get_stream_no_info(subjects::STATE_STREAM).await?, Key::marker(plane));
        let marker = stream.get_last_raw_message_by_subject(&subjects::state(&key)).await?;
        let marker = Plane::parse(key, &marker.payload)?;
        Ok(self.override_untrusted_marker(&marker, false).unwrap_or(marker.spec))
    }

    /// The version of the connected NATS server.
    pub fn server_version(&self) -> String {
        self.client.server_info().version
    }

    /// Removes a user's queue with the events in it, so that a later user of that name does not inherit those events.
    pub async fn drop_queue(&self, plane: &DnsLabel, user: &DnsLabel) -> anyhow::Result<()> {
        Ok(self.jetstream.delete_stream(subjects::apply_stream(plane, user)).await.map(drop)?)
    }

    /// Creates a stream or updates it in place. Recreating it would lose its messages.
    async fn ensure_stream(&self, config: Config) -> anyhow::Result<Stream<()>> {
        let name = config.name.clone();
        self.jetstream
            .create_or_update_stream(config)
            .await
            .with_context(|| format!("cannot set up the stream {name}"))?;
        self.stream(&name).await
    }

    pub(crate) async fn stream(&self, name: &str) -> anyhow::Result<Stream<()>> {
        Ok(self.jetstream.get_stream_no_info(name).await?)
    }
}
