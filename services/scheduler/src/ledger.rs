//! `maxClusters` spans many objects, so each cluster is first reserved on one: the SchedulerConfig's status.

use std::collections::HashSet;

use berth_model::{Key, Known, Op, Time, Write, kinds::*};
use chrono::{SubsecRound, TimeDelta};
use serde_json::json;

use crate::{Term, View};

/// A reservation is made in the same call as its cluster, and a watcher gives a call ten seconds.
const RESERVATION_LIFE: TimeDelta = TimeDelta::seconds(15);

/// One purpose's entry, as one plan changes it.
pub(crate) struct OpenLedger<'a> {
    config: Option<&'a SchedulerConfig>,
    limit: Option<usize>,
    now: Time,
    pub entry: PurposeStatus,
    /// Live reads that must show the dropped reservations' clusters gone.
    proofs: Vec<Write>,
    /// When a reservation runs out.
    pub recheck: Option<Time>,
}

impl<'a> OpenLedger<'a> {
    /// Reads the entry and squares it with the clusters that exist.
    pub fn open(view: &View<'a>, name: &str, purpose: Option<&Purpose>) -> Known<Self> {
        let config = view.get::<SchedulerConfigSpec>(&SchedulerConfigSpec::key())?.map(|config| &**config);
        let stored =
            config.and_then(|config| config.status.detail.purposes.iter().find(|ledger| ledger.purpose == name));
        let entry =
            stored.cloned().unwrap_or_else(|| PurposeStatus { purpose: name.into(), ..PurposeStatus::default() });
        let limit = purpose.and_then(|purpose| purpose.max_clusters).map(|most| most as usize);
        let mut ledger = Self { config, limit, now: view.now, entry, proofs: vec![], recheck: None };
        let reserved = std::mem::take(&mut ledger.entry.reserved);
        if limit.is_none() {
            return Ok(ledger);
        }
        let mut unlisted: HashSet<&Key> = view.keys(Term::Serving(name.into())).collect();
        for Reservation { cluster, pending_since } in reserved {
            let Some(key) = cluster.cluster() else { continue };
            let runs_out = pending_since.map(|since| since + RESERVATION_LIFE).filter(|end| *end > view.now);
            if unlisted.remove(&key) {
                ledger.entry.reserved.push(Reservation { cluster, pending_since: None });
            } else if runs_out.is_some() {
                ledger.recheck = ledger.recheck.into_iter().chain(runs_out).min();
                ledger.entry.reserved.push(Reservation { cluster, pending_since });
            } else if view.get::<ClusterSpec>(&key)?.is_none() {
                ledger.proofs.push(Write::new(&key, Op::ConfirmGone(None)));
            }
        }
        let mut unlisted: Vec<&Key> = unlisted.into_iter().collect();
        unlisted.sort();
        ledger
            .entry
            .reserved
            .extend(unlisted.into_iter().map(|key| Reservation { cluster: key.into(), pending_since: None }));
        Ok(ledger)
    }

    pub fn is_limited(&self) -> bool {
        self.limit.is_some()
    }

    pub fn has_room(&self) -> bool {
        self.limit.is_none_or(|limit| self.entry.reserved.len() < limit)
    }

    /// Reserves a place for a cluster. Returns false if there is none.
    pub fn reserve(&mut self, key: &Key) -> bool {
        if !self.is_limited() {
            return true;
        }
        let cluster = Ref::from(key);
        self.entry.reserved.retain(|reservation| reservation.cluster != cluster);
        let has_room = self.has_room();
        if has_room {
            self.entry.reserved.push(Reservation { cluster, pending_since: Some(self.now.trunc_subsecs(3)) });
        }
        has_room
    }

    /// One chain: the changed entry, then the writes that depend on it.
    pub fn close(self, dependent: impl IntoIterator<Item = Write>) -> Vec<Write> {
        let dependent: Vec<Write> = dependent.into_iter().collect();
        let entry = self.config.and_then(|config| {
            let stored = &config.status.detail.purposes;
            let mut purposes: Vec<PurposeStatus> = stored.iter().filter(|ledger| ledger.purpose != self.entry.purpose).cloned().collect();
            if !self.entry.reserved.is_empty() || self.entry.replacements > 0 {
                purposes.push(self.entry);
            }
            purposes.sort_by(|a, b| a.purpose.cmp(&b.purpose));
            let status = json!({"observedGeneration": config.status.observed_generation, "phase": config.status.phase, "purposes": purposes});
            if purposes == *stored {
                (self.limit.is_some() && !dependent.is_empty()).then(|| config.confirm())
            } else {
                Some(Write::new(&config.key, Op::Status(config.meta.version(), status)))
            }
        });
        let proofs = if entry.is_some() { self.proofs } else { vec![] };
        proofs.into_iter().chain(entry).chain(dependent).collect()
    }
}
