//! Membership and leader election among the replicas of one role, by heartbeats on the bus.
//!
//! A replica measures time by counting its own heartbeats as the bus echoes them back. So no clocks are compared, and a
//! replica that was paused or cut off does not conclude that its peers have died.
//!
//! Two replicas can still both lead for a moment. That is safe: the election only avoids duplicate work, and
//! conditional writes keep two leaders from doing harm.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use berth_bus::presence::Heartbeat;
use berth_model::{DnsLabel, names};
use futures::StreamExt;
use tokio::{
    sync::{oneshot, watch},
    task::JoinHandle,
    time::{Instant, sleep_until, timeout},
};

use crate::{Gauge, Service, stop_signal};

const INTERVAL: Duration = Duration::from_secs(1);
/// The delay before the second heartbeat. It can be short, because peers reply to a new replica's first heartbeat at
/// once.
const FIRST_INTERVAL: Duration = Duration::from_millis(200);
/// A peer that has been silent for this many of our heartbeats is removed from `Membership::peers`.
const FORGET_AFTER: u32 = 600;

/// Another replica.
#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    /// Where it runs.
    pub host: String,
    /// Whether it has shut down, or missed too many heartbeats.
    pub gone: bool,
    leading: bool,
    ready: bool,
}

/// One replica's view of its role's membership.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Membership {
    /// Whether this replica has listened long enough for every live peer to have answered its first heartbeat. It does
    /// not become the leader before then.
    pub informed: bool,
    /// Whether this replica has listened for a whole heartbeat timeout without interruption. If so, any replica that is
    /// missing from `peers` is dead.
    pub settled: bool,
    /// Whether it leads.
    pub leading: bool,
    /// The other replicas.
    pub peers: BTreeMap<DnsLabel, Peer>,
}

impl Membership {
    /// Whether this replica, whose id is `own`, is responsible for a plane. The leader takes the platform plane, which
    /// is the most work. The other ready replicas divide the tenant planes by rendezvous hashing, so that few planes
    /// move when a replica joins or leaves. If no other replica is ready, the leader takes all planes.
    pub fn has_plane(&self, own: &DnsLabel, plane: &DnsLabel) -> bool {
        let mut standbys =
            self.peers.iter().filter(|(_, peer)| peer.ready && !peer.gone && !peer.leading).map(|(id, _)| id);
        match (plane.is_platform(), self.leading) {
            (true, leading) => leading,
            (false, true) => standbys.next().is_none(),
            (false, false) => {
                let rank = |id: &DnsLabel| (names::hash(&[id, plane]), id.clone());
                self.informed && standbys.all(|id| rank(own) < rank(id))
            }
        }
    }
}

/// The election's state machine, which does no I/O.
struct Election {
    own: Heartbeat,
    max_missed: u32,
    /// How many of our own heartbeats in a row have come back.
    echoes: u32,
    awaiting_echo: bool,
    /// For each peer, how many of our heartbeats have come back since its last one.
    missed: BTreeMap<DnsLabel, u32>,
    membership: Membership,
}

impl Election {
    fn new(id: DnsLabel, host: String, max_missed: u32) -> Self {
        let own = Heartbeat { id, number: 0, host, leading: false, leaving: false };
        Self {
            own,
            max_missed,
            echoes: 0,
            awaiting_echo: false,
            missed: BTreeMap::new(),
            membership: Membership::default(),
        }
    }

    fn next_beat(&mut self) {
        // Our last heartbeat never came back, so we were disconnected and may have missed the peers' heartbeats too.
        // Reset the counts, or live peers could be taken for dead.
        if self.awaiting_echo {
            (self.echoes, self.membership.settled) = (0, false);
            self.missed.values_mut().for_each(|count| *count = 0);
        }
        self.awaiting_echo = true;
        self.own.number += 1;
    }

    /// Handles a heartbeat. Returns whether to resend ours at once, for a newcomer or because our leadership has
    /// changed.
    fn receive(&mut self, beat: Heartbeat, ready: bool) -> bool {
        let mut is_newcomer = false;
        if beat.id != self.own.id {
            // A restarted worker keeps its id, and needs an answer like any newcomer. Its heartbeats count from 1
            // again.
            let restarted = beat.number == 1 && self.own.number > 1;
            is_newcomer =
                !beat.leaving && (restarted || self.membership.peers.get(&beat.id).is_none_or(|peer| peer.gone));
            self.missed.insert(beat.id.clone(), 0);
            self.membership
                .peers
                .insert(beat.id, Peer { host: beat.host, gone: beat.leaving, leading: beat.leading, ready });
        } else if self.awaiting_echo && beat.number == self.own.number {
            self.count_echo();
        }
        let was_leading = self.own.leading;
        self.elect();
        is_newcomer || was_leading != self.own.leading
    }

    fn count_echo(&mut self) {
        self.awaiting_echo = false;
        self.echoes = self.echoes.saturating_add(1);
        self.membership.informed |= self.echoes > 1;
        self.membership.settled |= self.echoes > self.max_missed;
        self.missed.values_mut().for_each(|count| *count += 1);
        self.missed.retain(|_, count| *count < FORGET_AFTER);
        self.membership.peers.retain(|id, peer| {
            peer.gone |= self.missed.get(id).is_none_or(|count| *count > self.max_missed);
            self.missed.contains_key(id)
        });
    }

    /// A leader is not displaced by a standby. Among two leaders, or among standbys with no leader, the lowest id wins.
    fn elect(&mut self) {
        let live = || self.membership.peers.iter().filter(|(_, peer)| !peer.gone);
        self.own.leading = if self.own.leading {
            !live().any(|(id, peer)| peer.leading && *id < self.own.id)
        } else {
            self.membership.informed && !live().any(|(id, peer)| peer.leading || *id < self.own.id)
        };
        self.membership.leading = self.own.leading;
    }
}

/// This process as one of its role's replicas.
pub struct Member {
    id: DnsLabel,
    membership: watch::Receiver<Membership>,
    leave: oneshot::Sender<()>,
    heartbeats: JoinHandle<()>,
}

impl Member {
    /// Starts sending a heartbeat every second. A peer counts as gone once it has missed more than `max_missed`
    /// heartbeats.
    pub async fn join(service: &Service, id: DnsLabel, host: String, max_missed: u32) -> anyhow::Result<Self> {
        let Service { bus, role, health } = service.clone();
        let beats = bus.peer_beats(&role).await?;
        let leader: Gauge = health.metric("leader", "Whether this replica leads its role");
        let (publisher, membership) = watch::channel(Membership::default());
        let (leave, mut leave_requested) = oneshot::channel();
        let own = id.clone();
        let heartbeats = tokio::spawn(async move {
            let (mut election, mut beats, mut due) =
                (Election::new(own, host, max_missed), pin!(beats), Instant::now());
            loop {
                let should_send = tokio::select! {
                    biased;
                    _ = &mut leave_requested => break,
                    Some(peer) = beats.next() => election.receive(peer.beat, peer.ready),
                    () = sleep_until(due) => {
                        due = Instant::now() + if election.own.number == 0 { FIRST_INTERVAL } else { INTERVAL };
                        election.next_beat();
                        true
                    }
                };
                if should_send {
                    bus.beat_to_peers(&role, &election.own, health.is_ready()).await;
                }
                if *publisher.borrow() != election.membership {
                    leader.set(election.membership.leading.into());
                    publisher.send_replace(election.membership.clone());
                }
            }
            bus.beat(&role, &Heartbeat { leaving: true, ..election.own.clone() }).await;
            // Wait for the echo, or the process could exit before the last heartbeat has been sent.
            while beats.next().await.is_some_and(|peer| !(peer.beat.leaving && peer.beat.id == election.own.id)) {}
        });
        Ok(Self { id, membership, leave, heartbeats })
    }

    /// The id in its heartbeats.
    pub fn id(&self) -> &DnsLabel {
        &self.id
    }

    /// A receiver that is updated whenever the membership or the leader changes.
    pub fn membership(&self) -> watch::Receiver<Membership> {
        self.membership.clone()
    }

    /// Runs `work` until SIGTERM or SIGINT. Then drops it and tells the peers that this replica is leaving, so that
    /// they take over without waiting for the heartbeat timeout.
    pub async fn until_stopped(self, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
        let result = tokio::select! {
            result = work => result,
            _ = stop_signal()? => Ok(()),
        };
        let _ = self.leave.send(());
        let _ = timeout(INTERVAL, self.heartbeats).await;
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One second in which every given replica sends a heartbeat, and all of them receive it.
    fn second(replicas: &mut [&mut Election]) {
        for sender in 0..replicas.len() {
            replicas[sender].next_beat();
            let beat = replicas[sender].own.clone();
            replicas.iter_mut().for_each(|election| _ = election.receive(beat.clone(), true));
        }
    }

    #[test]
    fn each_plane_has_one_replica_and_no_replica_is_idle() {
        let planes: Vec<DnsLabel> =
            (0..20).map(|n| format!("team-{n}").parse().unwrap()).chain([DnsLabel::platform()]).collect();
        let mut all = ["a", "b", "c", "d"].map(|id| Election::new(DnsLabel::fixed(id), String::new(), 5));
        for alive in (1..=all.len()).rev() {
            // The leader is the one that dies each time.
            let mut replicas: Vec<&mut Election> = all.iter_mut().rev().take(alive).collect();
            (0..10).for_each(|_| second(&mut replicas));
            let has = |replica: &Election, plane| replica.membership.has_plane(&replica.own.id, plane);
            assert!(planes.iter().all(|plane| replicas.iter().filter(|replica| has(replica, plane)).count() == 1));
            assert!(replicas.iter().all(|replica| planes.iter().any(|plane| has(replica, plane))), "of {alive}");
        }
    }

    #[test]
    fn a_leader_keeps_the_tenant_planes_until_another_replica_is_ready() {
        let [mut a, mut b] = ["a", "b"].map(|id| Election::new(DnsLabel::fixed(id), String::new(), 5));
        (0..3).for_each(|_| second(&mut [&mut a]));
        b.next_beat();
        for ready in [false, true] {
            a.receive(b.own.clone(), ready);
            assert_eq!(a.membership.has_plane(&a.own.id, &DnsLabel::fixed("team")), !ready);
        }
    }

    #[test]
    fn a_standby_takes_over_after_a_full_timeout_of_its_own_listening() {
        let [mut a, mut b] = ["a", "b"].map(|id| Election::new(DnsLabel::fixed(id), String::new(), 5));
        (0..3).for_each(|_| second(&mut [&mut a, &mut b]));
        assert!(a.membership.leading && !b.membership.leading);

        (0..3).for_each(|_| second(&mut [&mut b]));
        (0..100).for_each(|_| b.next_beat());
        (0..5).for_each(|_| second(&mut [&mut b]));
        assert!(!b.membership.leading, "time cut off from the bus must not count");
        second(&mut [&mut b]);
        assert!(b.membership.leading);

        second(&mut [&mut a, &mut b]);
        assert!(a.membership.leading && !b.membership.leading, "of two leaders, one steps down");
        b.receive(Heartbeat { leaving: true, ..a.own.clone() }, true);
        assert!(b.membership.leading, "a leader that shuts down is replaced at once");
    }
}
