//! Answers questions about the past from the audit log: who had access at some time, and who has used how much.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::{Kind, Time, audit::Record};

/// The grants that were usable at `time`. Each is represented by its latest `issued` record, which lists its rights.
/// `log` must be sorted oldest first.
///
/// A grant counts from when its first credential is issued until it expires, or until its cluster confirms the
/// revocation. The decision to revoke is not enough, because an unreachable cluster keeps accepting the token.
pub fn grants_at(log: &[Record], time: Time) -> Vec<&Record> {
    let mut grants: BTreeMap<(&str, &str), &Record> = BTreeMap::new();
    for record in log.iter().take_while(|record| record.entry.time <= time) {
        let entry = &record.entry;
        match (Kind::named(&entry.kind), &*entry.action) {
            (Some(Kind::Access), "issued") => drop(grants.insert((&entry.namespace, &entry.name), record)),
            (Some(Kind::Access), "withdrawn") => drop(grants.remove(&(&*entry.namespace, &*entry.name))),
            (Some(Kind::Cluster), "destroyed" | "detached" | "forgotten") => {
                grants.retain(|_, grant| grant.entry.cluster != entry.cluster);
            }
            _ => {}
        }
    }
    grants.into_values().filter(|grant| grant.details.expires_at.is_none_or(|end| time < end)).collect()
}

/// How much cluster time one user has used, for one account and purpose.
#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Usage {
    /// The Account; empty for requests that name none.
    pub account: String,
    /// The user; empty for requests that name none.
    pub user: String,
    /// The purpose.
    pub purpose: String,
    /// How many ClusterRequests held a cluster.
    pub requests: u32,
    /// The total time for which they held one, in hours. Each tenant of a Shared cluster counts in full.
    pub cluster_hours: f64,
}

/// Sums the time from each request's assignment to its release, counting only the part between `since` and `until`.
pub fn usage(log: &[Record], since: Time, until: Time) -> Vec<Usage> {
    let mut held: HashMap<(&str, &str), (&Record, Time, Time)> = HashMap::new();
    for record in log.iter().filter(|record| record.entry.kind == Kind::ClusterRequest.name()) {
        let (entry, Some(request)) = (&record.entry, &record.entry.request) else { continue };
        // A request that is older than the log has a release but no assignment. It is counted from `since`.
        if entry.cluster.is_some() && ["assigned", "released"].contains(&&*entry.action) {
            let (_, start, end) = held.entry((&request.plane, &request.uid)).or_insert((record, since, until));
            if entry.action == "assigned" { *start = entry.time.max(since) } else { *end = entry.time.min(until) }
        }
    }
    let mut rows: BTreeMap<[&str; 3], Usage> = BTreeMap::new();
    for (record, start, end) in held.into_values().filter(|(_, start, end)| start < end) {
        let names = [record.details.account.as_deref(), record.user(), record.details.purpose.as_deref()]
            .map(Option::unwrap_or_default);
        let [account, user, purpose] = names.map(String::from);
        let row = rows.entry(names).or_insert(Usage { account, user, purpose, ..Usage::default() });
        row.requests += 1;
        row.cluster_hours += (end - start).as_seconds_f64() / 3600.0;
    }
    rows.into_values().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn at(minute: i64) -> Time {
        Time::UNIX_EPOCH + chrono::TimeDelta::minutes(minute)
    }

    fn record(minute: i64, kind: &str, action: &str, name: &str, mut more: Value) -> Record {
        let request =
            json!({"plane": "platform", "namespace": "n", "name": name, "uid": name, "user": "berth:bus:ann"});
        let cluster = json!({"namespace": "c", "name": &name[..1]});
        let entry = json!({"time": at(minute), "kind": kind, "action": action, "name": name, "request": request, "cluster": cluster});
        more.as_object_mut().unwrap().extend(entry.as_object().unwrap().clone());
        serde_json::from_value(more).unwrap()
    }

    #[test]
    fn the_grants_at_each_time_are_those_of_a_model() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut log, mut working, mut states) = (Vec::new(), BTreeMap::<&str, (String, i64)>::new(), Vec::new());
            for minute in 0..60 {
                let name = ["a1", "a2", "b1"][random.usize(..3)];
                match random.u8(..8) {
                    0..4 => {
                        let (role, end) = (format!("role-{minute}"), minute + random.i64(1..20));
                        let more = json!({"rights": {"roleRefs": [{"kind": "ClusterRole", "name": role}]}, "expiresAt": at(end)});
                        log.push(record(minute, "Access", "issued", name, more));
                        working.insert(name, (role, end));
                    }
                    4 => log.push(record(
                        minute,
                        "Access",
                        ["granted", "revoked", "changed"][random.usize(..3)],
                        name,
                        json!({}),
                    )),
                    5 => {
                        log.push(record(minute, "Cluster", "destroyed", name, json!({})));
                        working.retain(|other, _| other[..1] != name[..1]);
                    }
                    _ => {
                        log.push(record(minute, "Access", "withdrawn", name, json!({})));
                        working.remove(name);
                    }
                }
                working.retain(|_, (_, end)| *end > minute);
                states.push(working.values().map(|(role, _)| role.clone()).collect::<Vec<_>>());
            }
            for (minute, expected) in (0..).zip(states) {
                let roles = grants_at(&log, at(minute))
                    .into_iter()
                    .map(|grant| grant.details.rights.clone().unwrap().role_refs[0].name.clone());
                assert_eq!(roles.collect::<Vec<_>>(), expected, "seed {seed}, minute {minute}");
            }
        }
    }

    #[test]
    fn only_the_hours_within_the_period_count() {
        let entries = [
            (0, "assigned", "early"),
            (30, "released", "early"),
            (30, "assigned", "across"),
            (90, "released", "across"),
            (120, "released", "old"),
            (150, "assigned", "live"),
        ];
        let log = entries
            .map(|(minute, action, name)| record(minute, "ClusterRequest", action, name, json!({"purpose": "dev"})));
        let expected =
            Usage { user: "ann".into(), purpose: "dev".into(), requests: 3, cluster_hours: 2.0, ..Usage::default() };
        assert_eq!(usage(&log, at(60), at(180)), [expected]);
    }
}
