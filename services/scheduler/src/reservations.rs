//! Enforces `maxClusters`. A conditional write protects only one object, but this limit applies across many Clusters.
//! So each new Cluster is first reserved in the SchedulerConfig's status. If two schedulers reserve at the same time,
//! one of the writes conflicts, so the limit cannot be exceeded.

use std::collections::HashSet;

use berth_model::{Key, Known, Op, Time, Write, kinds::*};
use chrono::{SubsecRound, TimeDelta};
use serde_json::json;

use crate::index::{Term, View};

/// How many clusters one plan creates under `maxClusters`. They are created one after another in the call that reserves
/// them, which must end before the watcher's timeout.
pub(crate) const RESERVED_BATCH: usize = 16;
/// How long a reservation holds a place for a Cluster that does not exist yet. Both are written in one call to the
/// watcher, which gives up after ten seconds, so after this long the Cluster can no longer appear.
const RESERVATION_LIFE: TimeDelta = TimeDelta::seconds(15);

/// One purpose's entry in the SchedulerConfig's status, with the changes that the current plan has made to it.
pub(crate) struct Reservations<'a> {
    config: Option<&'a SchedulerConfig>,
    limit: Option<usize>,
    now: Time,
    pub entry: PurposeStatus,
    /// Live reads that must succeed before the status is written. They confirm that the Clusters whose reservations are
    /// dropped really do not exist, since the cache may be behind.
    absence_checks: Vec<Write>,
    /// When the next reservation expires, and the purpose must be planned again.
    pub recheck: Option<Time>,
}

impl<'a> Reservations<'a> {
    /// Reads the entry and brings it up to date: it lists every Cluster that exists, and drops reservations that have
    /// expired.
    pub fn read(view: &View<'a>, name: &str, purpose: Option<&Purpose>) -> Known<Self> {
        let config = view.get::<SchedulerConfigSpec>(&SchedulerConfigSpec::key())?.map(|config| &**config);
        let stored =
            config.and_then(|config| config.status.detail.purposes.iter().find(|status| status.purpose == name));
        let entry =
            stored.cloned().unwrap_or_else(|| PurposeStatus { purpose: name.into(), ..PurposeStatus::default() });
        let limit = purpose.and_then(|purpose| purpose.max_clusters).map(|max_clusters| max_clusters as usize);
        let mut reservations = Self { config, limit, now: view.now, entry, absence_checks: vec![], recheck: None };
        let reserved = std::mem::take(&mut reservations.entry.reserved);
        if limit.is_none() {
            return Ok(reservations);
        }
        let mut unreserved: HashSet<&Key> = view.keys(Term::Serving(name.into())).collect();
        for Reservation { cluster, pending_since } in reserved {
            let Some(key) = cluster.cluster() else { continue };
            let expires_at = pending_since.map(|since| since + RESERVATION_LIFE).filter(|end| *end > view.now);
            if unreserved.remove(&key) {
                reservations.entry.reserved.push(Reservation { cluster, pending_since: None });
            } else if expires_at.is_some() {
                reservations.recheck = reservations.recheck.into_iter().chain(expires_at).min();
                reservations.entry.reserved.push(Reservation { cluster, pending_since });
            } else if view.get::<ClusterSpec>(&key)?.is_none() {
                reservations.absence_checks.push(Write::new(&key, Op::ConfirmGone(None)));
            }
        }
        let mut unreserved: Vec<&Key> = unreserved.into_iter().collect();
        unreserved.sort();
        reservations
            .entry
            .reserved
            .extend(unreserved.into_iter().map(|key| Reservation { cluster: key.into(), pending_since: None }));
        Ok(reservations)
    }

    pub fn is_limited(&self) -> bool {
        self.limit.is_some()
    }

    pub fn has_room(&self) -> bool {
        self.limit.is_none_or(|limit| self.entry.reserved.len() < limit)
    }

    /// Reserves a place for a cluster. Returns false if the purpose has reached `maxClusters`.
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

    /// The write of the changed entry, followed by the `dependent` writes, which are made only if it succeeds.
    pub fn into_writes(self, dependent: impl IntoIterator<Item = Write>) -> Vec<Write> {
        let dependent: Vec<Write> = dependent.into_iter().collect();
        let entry = self.config.and_then(|config| {
            let stored = &config.status.detail.purposes;
            let mut purposes: Vec<PurposeStatus> = stored.iter().filter(|status| status.purpose != self.entry.purpose).cloned().collect();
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
        let absence_checks = if entry.is_some() { self.absence_checks } else { vec![] };
        absence_checks.into_iter().chain(entry).chain(dependent).collect()
    }
}
