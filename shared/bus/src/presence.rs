//! Heartbeats among the replicas of one role. They are never stored.

use futures::{Stream, StreamExt};
use serde::{Deserialize, Serialize};

#[allow(deprecated)]
pub use crate::deprecated::Beat;
use crate::{Bus, Role, subjects};

/// One heartbeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// The id of the replica that sent it.
    pub id: berth_model::DnsLabel,
    /// The number of this heartbeat. Each replica counts its own from 1.
    pub number: u64,
    /// Where the replica runs.
    pub host: String,
    /// Whether it is its role's leader.
    pub leading: bool,
    /// Whether the replica is shutting down, so that peers need not wait for a timeout.
    pub leaving: bool,
}

/// A heartbeat with an extra field that only the other replicas of the same role read.
#[derive(Serialize, Deserialize)]
#[non_exhaustive]
pub struct PeerBeat {
    /// The heartbeat.
    #[serde(flatten)]
    pub beat: Heartbeat,
    /// Whether the replica is ready, so that its peers can rely on it to take its share of the work.
    #[serde(default)]
    pub ready: bool,
}

impl Bus {
    /// Sends a heartbeat, unless disconnected. The client would buffer it, and a late heartbeat does not show that its
    /// sender is still alive.
    pub async fn beat(&self, role: &Role, beat: &Heartbeat) {
        self.beat_to_peers(role, beat, false).await;
    }

    /// Like [`Self::beat`], and says whether this replica is ready.
    pub async fn beat_to_peers(&self, role: &Role, beat: &Heartbeat, ready: bool) {
        if self.is_connected() {
            let payload = serde_json::to_vec(&PeerBeat { beat: beat.clone(), ready }).unwrap_or_default();
            let _ = self.client.publish(subjects::presence(role), payload.into()).await;
        }
    }

    /// A role's heartbeats, the listener's own included.
    pub async fn beats(&self, role: &Role) -> anyhow::Result<impl Stream<Item = Heartbeat> + use<>> {
        Ok(self.peer_beats(role).await?.map(|peer| peer.beat))
    }

    /// Like [`Self::beats`], with whether each replica is ready.
    pub async fn peer_beats(&self, role: &Role) -> anyhow::Result<impl Stream<Item = PeerBeat> + use<>> {
        let messages = self.client.subscribe(subjects::presence(role)).await?;
        Ok(messages.filter_map(|message| std::future::ready(serde_json::from_slice(&message.payload).ok())))
    }

    /// Every role's heartbeats. Only the scheduler and the bus user `admin` may subscribe to them, and anyone else
    /// receives nothing. Those two also receive nothing if the server still has an earlier release's account
    /// configuration.
    pub async fn all_beats(&self) -> anyhow::Result<impl Stream<Item = (Role, Heartbeat)> + use<>> {
        let read = |message: async_nats::Message| {
            Some((Role::parse(message.subject.rsplit('.').next()?)?, serde_json::from_slice(&message.payload).ok()?))
        };
        let messages = self.client.subscribe(subjects::ALL_PRESENCE).await?;
        Ok(messages.filter_map(move |message| std::future::ready(read(message))))
    }
}
