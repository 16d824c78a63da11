//! The connection to NATS. The other modules each add their own methods to [`Bus`].

use std::time::Duration;

use async_nats::{Client, ConnectOptions, Event, jetstream};
use berth_model::{Key, trace::TraceContext};
use tokio::sync::watch;

use crate::{Context, accounts, trace::Traces};

/// A connection to the bus. It reconnects by itself, for ever.
#[derive(Clone)]
pub struct Bus {
    pub(crate) client: Client,
    pub(crate) jetstream: jetstream::Context,
    connections: watch::Receiver<()>,
    pub(crate) traces: Traces,
}

impl Bus {
    /// Connects, or fails if the bus cannot be reached. The first attempt is not retried, but a connection that was
    /// once established reconnects by itself.
    pub async fn connect(context: &Context) -> anyhow::Result<Self> {
        let (connected, connections) = watch::channel(());
        let options: ConnectOptions = context.options().await?;
        let options = options
            .ping_interval(Duration::from_secs(5))
            .reconnect_delay_callback(|attempt| Duration::from_millis(100 * attempt.saturating_sub(1).min(10) as u64))
            .event_callback(move |event| {
                match event {
                    Event::Connected => connected.send_replace(()),
                    // This happens only when we drop the connection ourselves, so it needs no warning.
                    Event::Closed => {}
                    event => tracing::warn!(%event, "bus"),
                }
                async {}
            });
        let urls: Vec<&str> = context.url.split(',').collect();
        let client = options
            .connect(urls)
            .await
            .map_err(|error| anyhow::anyhow!("cannot connect to the bus at {}: {error}", context.url))?;
        // The client reports the first connection like any later one. Wait for that report here, or `reconnected` would
        // take it for a reconnect.
        connections.clone().changed().await?;
        let mut jetstream = jetstream::new(client.clone());
        // A call made while a stream elects a leader is never answered, so give up soon and let the caller retry.
        jetstream.set_timeout(Duration::from_secs(4));
        Ok(Self { jetstream, client, connections, traces: Default::default() })
    }

    /// Resolves at the first reconnect after this call. Whatever was in flight may have been lost by then.
    pub fn reconnected(&self) -> impl Future<Output = ()> + use<> {
        let mut connections = self.connections.clone();
        connections.mark_unchanged();
        async move {
            let _ = connections.changed().await;
        }
    }

    /// The read-only part of the JetStream API, which the bus user `admin` imports under a prefix.
    pub(crate) fn read_api(&self) -> jetstream::Context {
        jetstream::with_prefix(self.client.clone(), accounts::READ_API_PREFIX)
    }

    /// Whether the connection is up, as far as the client knows.
    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == async_nats::connection::State::Connected
    }

    /// The trace context that came with an object's latest state, if a feed on this connection includes its kind.
    pub fn trace_of(&self, key: &Key) -> Option<TraceContext> {
        self.traces.get(key)
    }
}
