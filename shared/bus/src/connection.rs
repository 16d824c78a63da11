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
    /// Connects once, and fails if the bus is away.
    pub async fn connect(context: &Context) -> anyhow::Result<Self> {
        let (connected, connections) = watch::channel(());
        let options: ConnectOptions = context.options().await?;
        let options = options
            .ping_interval(Duration::from_secs(5))
            .reconnect_delay_callback(|attempt| Duration::from_millis(100 * attempt.saturating_sub(1).min(10) as u64))
            .event_callback(move |event| {
                match event {
                    Event::Connected => connected.send_replace(()),
                    event => tracing::warn!(%event, "bus"),
                }
                async {}
            });
        let urls: Vec<&str> = context.url.split(',').collect();
        let client = options
            .connect(urls)
            .await
            .map_err(|fault| anyhow::anyhow!("cannot connect to the bus at {}: {fault}", context.url))?;
        // The first connection is announced like any other, and must not be taken for a reconnect.
        connections.clone().changed().await?;
        let mut jetstream = jetstream::new(client.clone());
        // A call made while a stream changes its leader is never answered.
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

    /// The part of the JetStream API that `admin` may read with.
    pub(crate) fn read_api(&self) -> jetstream::Context {
        jetstream::with_prefix(self.client.clone(), accounts::READ_API_PREFIX)
    }

    /// Whether the connection is up, as far as the client knows.
    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == async_nats::connection::State::Connected
    }

    /// The trace context that came with an object's latest state, if this connection follows its kind.
    pub fn trace_of(&self, key: &Key) -> Option<TraceContext> {
        self.traces.get(key)
    }
}
