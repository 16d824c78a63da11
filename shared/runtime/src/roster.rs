//! Who else of this role is alive, and who leads.
//!
//! Time is counted in the replica's own heartbeats as they come back from the bus. So no silence counts against a peer
//! while this replica is paused or cut off, and no two clocks are compared. Two replicas may still both lead for a
//! moment: leading saves work, and conditional writes give the safety.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use berth_bus::presence::Beat;
use berth_model::Label;
use futures::StreamExt;
use tokio::{
    sync::{oneshot, watch},
    task::JoinHandle,
    time::{Instant, sleep_until, timeout},
};

use crate::{Gauge, Service, stop_signal};

const BEAT: Duration = Duration::from_secs(1);
/// Peers answer a newcomer's first beat at once, so the second can follow soon.
const FIRST_BEAT: Duration = Duration::from_millis(200);
/// How many beats a peer that has gone is remembered for.
const MEMORY: u32 = 600;

/// Another replica.
#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    /// Where it runs.
    pub host: String,
    /// Whether it has said goodbye or fallen silent.
    pub gone: bool,
    leading: bool,
}

/// What one replica knows of its role.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing {
    /// Whether it has listened long enough to know the live peers.
    pub informed: bool,
    /// Whether it has listened long enough to call an unheard peer dead.
    pub settled: bool,
    /// Whether it leads.
    pub leading: bool,
    /// The other replicas.
    pub peers: BTreeMap<Label, Peer>,
}

/// The decisions, without the bus.
struct Roster {
    own: Beat,
    patience: u32,
    /// How many own beats in a row have come back.
    echoes: u32,
    awaiting_echo: bool,
    silences: BTreeMap<Label, u32>,
    standing: Standing,
}

impl Roster {
    fn new(id: Label, host: String, patience: u32) -> Self {
        let own = Beat { id, number: 0, host, leading: false, leaving: false };
        Self {
            own,
            patience,
            echoes: 0,
            awaiting_echo: false,
            silences: BTreeMap::new(),
            standing: Standing::default(),
        }
    }

    fn next_beat(&mut self) {
        if self.awaiting_echo {
            (self.echoes, self.standing.settled) = (0, false);
            self.silences.values_mut().for_each(|silence| *silence = 0);
        }
        self.awaiting_echo = true;
        self.own.number += 1;
    }

    /// Takes in a beat, and returns whether to repeat our own at once.
    fn hear(&mut self, beat: Beat) -> bool {
        let mut is_newcomer = false;
        if beat.id != self.own.id {
            // A restarted worker keeps its id, and its first beat tells it from the process that we knew.
            let restarted = beat.number == 1 && self.own.number > 1;
            is_newcomer =
                !beat.leaving && (restarted || self.standing.peers.get(&beat.id).is_none_or(|peer| peer.gone));
            self.silences.insert(beat.id.clone(), 0);
            self.standing.peers.insert(beat.id, Peer { host: beat.host, gone: beat.leaving, leading: beat.leading });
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
        self.standing.informed |= self.echoes > 1;
        self.standing.settled |= self.echoes > self.patience;
        self.silences.values_mut().for_each(|silence| *silence += 1);
        self.silences.retain(|_, silence| *silence < MEMORY);
        self.standing.peers.retain(|id, peer| {
            peer.gone |= self.silences.get(id).is_none_or(|silence| *silence > self.patience);
            self.silences.contains_key(id)
        });
    }

    /// A leader stays one. Among leaders, or among standbys with no leader, the lowest id wins.
    fn elect(&mut self) {
        let live = || self.standing.peers.iter().filter(|(_, peer)| !peer.gone);
        self.own.leading = if self.own.leading {
            !live().any(|(id, peer)| peer.leading && *id < self.own.id)
        } else {
            self.standing.informed && !live().any(|(id, peer)| peer.leading || *id < self.own.id)
        };
        self.standing.leading = self.own.leading;
    }
}

/// This process as one of its role's replicas.
pub struct Member {
    standing: watch::Receiver<Standing>,
    leave: oneshot::Sender<()>,
    beating: JoinHandle<()>,
}

impl Member {
    /// Starts the heartbeats. A peer counts as gone after `patience` missed ones, one second apart.
    pub async fn join(service: &Service, id: Label, host: String, patience: u32) -> anyhow::Result<Self> {
        let Service { bus, role, health } = service.clone();
        let beats = bus.beats(&role).await?;
        let leader: Gauge = health.metric("leader", "Whether this replica leads its role");
        let (announce, standing) = watch::channel(Standing::default());
        let (leave, mut left) = oneshot::channel();
        let beating = tokio::spawn(async move {
            let (mut roster, mut beats, mut due) = (Roster::new(id, host, patience), pin!(beats), Instant::now());
            loop {
                let speak = tokio::select! {
                    biased;
                    _ = &mut left => break,
                    Some(beat) = beats.next() => roster.hear(beat),
                    () = sleep_until(due) => {
                        due = Instant::now() + if roster.own.number == 0 { FIRST_BEAT } else { BEAT };
                        roster.next_beat();
                        true
                    }
                };
                if speak {
                    bus.beat(&role, &roster.own).await;
                }
                if *announce.borrow() != roster.standing {
                    leader.set(roster.standing.leading.into());
                    announce.send_replace(roster.standing.clone());
                }
            }
            bus.beat(&role, &Beat { leaving: true, ..roster.own.clone() }).await;
            while beats.next().await.is_some_and(|beat| !(beat.leaving && beat.id == roster.own.id)) {}
        });
        Ok(Self { standing, leave, beating })
    }

    /// Follows what this replica knows.
    pub fn standing(&self) -> watch::Receiver<Standing> {
        self.standing.clone()
    }

    /// Does `work` until SIGTERM or SIGINT. Then drops it and says goodbye, so that the others take over at once.
    pub async fn until_stopped(self, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
        let result = tokio::select! {
            result = work => result,
            _ = stop_signal()? => Ok(()),
        };
        let _ = self.leave.send(());
        let _ = timeout(BEAT, self.beating).await;
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One second in which every given replica beats, and all of them hear it.
    fn second(rosters: &mut [&mut Roster]) {
        for speaker in 0..rosters.len() {
            rosters[speaker].next_beat();
            let beat = rosters[speaker].own.clone();
            rosters.iter_mut().for_each(|roster| _ = roster.hear(beat.clone()));
        }
    }

    #[test]
    fn a_standby_takes_over_after_a_full_timeout_of_its_own_listening() {
        let [mut a, mut b] = ["a", "b"].map(|id| Roster::new(Label::fixed(id), String::new(), 5));
        (0..3).for_each(|_| second(&mut [&mut a, &mut b]));
        assert!(a.standing.leading && !b.standing.leading);

        (0..3).for_each(|_| second(&mut [&mut b]));
        (0..100).for_each(|_| b.next_beat());
        (0..5).for_each(|_| second(&mut [&mut b]));
        assert!(!b.standing.leading, "time cut off from the bus must not count");
        second(&mut [&mut b]);
        assert!(b.standing.leading);

        second(&mut [&mut a, &mut b]);
        assert!(a.standing.leading && !b.standing.leading, "of two leaders, one steps down");
        b.hear(Beat { leaving: true, ..a.own.clone() });
        assert!(b.standing.leading, "a goodbye needs no timeout");
    }
}
