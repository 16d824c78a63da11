//! Entries of the audit log.

use std::{collections::HashSet, fmt};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    Any, Key, Time,
    kinds::{ACCOUNTS_NAMESPACE, Ref, Requester, Rights},
    names, well_known,
};

/// The action of an entry about something that was started, and is not known to have been finished.
pub const ATTEMPTED: &str = "attempted";
/// The action of an entry which says that other entries may be missing, because storage was lost.
pub const GAP: &str = "gap";
/// The action of an entry which says that someone has read a credential through Berth.
pub const FETCHED: &str = "fetched";

/// Who did what, when and why.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    /// When.
    pub time: Time,
    /// The service's role.
    pub actor: String,
    /// What it did, as one word.
    pub action: String,
    /// The plane of the object that it wrote.
    pub plane: String,
    /// That object's kind.
    pub kind: String,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Why it happened, in words.
    pub cause: String,
    /// The cluster that it concerns.
    pub cluster: Option<Ref>,
    /// The request that it concerns, with its user if that is known.
    pub request: Option<Requester>,
}

impl Entry {
    /// The entry for a write. The cluster and the request are taken from `object`, which is the written object as it
    /// was before the write.
    pub fn new(time: Time, actor: String, key: &Key, audit: &crate::Audit, object: Option<&Any>) -> Self {
        let (cluster, request) = match object {
            Some(Any::Cluster(cluster)) => (Some((&cluster.key).into()), None),
            Some(Any::ClusterRequest(request)) => {
                let user = request.meta.requester().map(Into::into);
                (request.status.detail.cluster.clone(), Some(Requester { user, ..Requester::of(request) }))
            }
            Some(Any::AccessRequest(request)) => (request.spec.cluster_ref.clone(), Some(request.requester())),
            Some(Any::Access(access)) => {
                (access.cluster_key().as_ref().map(Ref::from), Some(access.spec.request.clone()))
            }
            Some(Any::AccessApproval(approval)) => (None, Some(approval.spec.request.clone())),
            _ => (None, None),
        };
        Self {
            time,
            actor,
            action: audit.action.into(),
            plane: key.plane().to_string(),
            kind: key.kind().name().into(),
            namespace: key.namespace().into(),
            name: key.name().into(),
            cause: audit.cause.clone(),
            cluster: audit.cluster.clone().or(cluster),
            request,
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { action, kind, namespace, name, cause, .. } = self;
        write!(f, "{action} {kind} {namespace}/{name}: {cause}")
    }
}

/// The optional fields that some records have in addition to their [`Entry`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Details {
    /// The user who caused the action, if a service only carried it out for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// What a grant allows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rights: Option<Rights>,
    /// The user name under which a grant's token appears in its cluster, and in that cluster's own audit log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account: Option<String>,
    /// The AccessPolicy that allows a grant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    /// When a grant expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    /// The Account that a ClusterRequest is made for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    /// A ClusterRequest's purpose.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purpose: Option<String>,
}

impl Details {
    /// The details for the entry of a write, taken from the written object as it was before the write.
    pub fn of(action: &str, object: &Any) -> Self {
        let person = |user: Option<&str>| user.map(|user| well_known::person(user).to_owned());
        match object {
            Any::Access(access) if !access.spec.is_namespace_only() => Self {
                by: person(access.spec.request.user.as_deref().filter(|_| action == "granted")),
                rights: Some(access.spec.rights()),
                // The name is derived from the Access's uid. `granted` is the write that creates the Access, which has
                // no uid yet.
                service_account: (access.spec.token.is_some() && action != "granted")
                    .then(|| format!("system:serviceaccount:{ACCOUNTS_NAMESPACE}:{}", access.service_account())),
                policy: access.spec.policy.clone(),
                expires_at: access.spec.expires_at,
                ..Self::default()
            },
            Any::ClusterRequest(request) => {
                let (meta, owner) = (&request.meta, request.meta.owner());
                let has_expired =
                    request.status.detail.expires_at.is_some_and(|end| meta.deletion_timestamp >= Some(end));
                let by = match action {
                    "assigned" => meta.requester(),
                    "released" if !has_expired => meta.annotation(well_known::FORCED_BY).or(owner),
                    _ => None,
                };
                Self {
                    by: person(by),
                    account: request.account().map(Into::into),
                    purpose: Some(request.spec.purpose.clone()),
                    ..Self::default()
                }
            }
            Any::AccessRequest(request) => Self {
                by: person(
                    request
                        .meta
                        .annotation(if action == FETCHED { well_known::FETCHED_BY } else { well_known::FORCED_BY })
                        .filter(|_| action == FETCHED || request.meta.is_deleting()),
                ),
                ..Self::default()
            },
            Any::ClusterSnapshot(snapshot) => {
                Self { by: person(snapshot.meta.requester().filter(|_| action == "saved")), ..Self::default() }
            }
            Any::AccessApproval(approval) => Self { by: person(Some(&approval.spec.approver)), ..Self::default() },
            _ => Self::default(),
        }
    }
}

/// An entry as the log stores it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    /// What happened.
    #[serde(flatten)]
    pub entry: Entry,
    /// Identifies the audited action. A record may be stored more than once, and readers count each id once.
    #[serde(default)]
    pub id: String,
    /// For a gap in the log: when the gap starts. It lasts until the entry's time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Time>,
    /// The optional fields.
    #[serde(flatten)]
    pub details: Details,
    /// The fields that this release does not know, so that copying a record loses none.
    #[serde(flatten)]
    others: Map<String, Value>,
}

impl Record {
    /// The record of an entry.
    pub fn new(id: String, entry: Entry) -> Self {
        Self { id, entry, ..Self::default() }
    }

    /// Parses a stored record. If it has no id, a hash of its fields is used. The hash includes the time, so that
    /// repeating an action gives a different id.
    pub fn parse(json: &[u8]) -> Option<Self> {
        let mut record: Self = serde_json::from_slice(json).ok()?;
        if record.id.is_empty() {
            let Entry { time, actor, action, plane, kind, namespace, name, .. } = &record.entry;
            record.id = names::long_hash(&[&time.to_rfc3339(), actor, action, plane, kind, namespace, name]);
        }
        Some(record)
    }

    /// The user whose request it concerns.
    pub fn user(&self) -> Option<&str> {
        self.entry.request.as_ref()?.user.as_deref().map(well_known::person)
    }

    /// Whether this user caused the action, created the request that it concerns, or is the `User` that it was done to.
    pub fn involves(&self, user: &str) -> bool {
        let subject = (self.entry.kind == "User").then_some(&*self.entry.name);
        [self.user(), self.details.by.as_deref(), subject]
            .into_iter()
            .flatten()
            .any(|own| well_known::is_same_user(own, user))
    }

    /// A copy of the record which says only that the action was attempted, for when its outcome is unknown.
    pub fn as_attempt(&self) -> Self {
        let (mut attempt, Entry { action, cause, .. }) = (self.clone(), &self.entry);
        attempt.entry.cause = format!("not known to have been {action}: {cause}");
        attempt.entry.action = ATTEMPTED.into();
        attempt
    }

    /// The key by which duplicates of a record are detected. An attempt and its completion have the same id but
    /// different keys, so that the completion is not dropped as a duplicate.
    pub fn identity(&self) -> String {
        if self.entry.action == ATTEMPTED { format!("{}?", self.id) } else { self.id.clone() }
    }
}

/// Deduplicates stored records by id, and sorts them oldest first. If both an attempt and its completion are stored,
/// only the completion is kept.
pub fn distinct(mut records: Vec<Record>) -> Vec<Record> {
    let mut ids = HashSet::new();
    records.sort_by_key(|record| record.entry.action == ATTEMPTED);
    records.retain(|record| ids.insert(record.id.clone()));
    records.sort_by_key(|record| record.entry.time);
    records
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(value: Value) -> Record {
        Record::parse(value.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn copies_count_once_and_an_attempt_shows_only_without_its_completion() {
        let at = |id: &str, second: u8| {
            parse(json!({"id": id, "action": "forced", "time": format!("2026-01-01T00:00:0{second}Z")}))
        };
        let stored = [at("b", 2).as_attempt(), at("b", 2), at("c", 3).as_attempt(), at("", 1), at("", 1), at("b", 4)];
        let log = distinct(stored.into());
        let seen: Vec<_> =
            log.iter().map(|record| (&*record.entry.action, record.entry.time.timestamp() % 60)).collect();
        assert_eq!(seen, [("forced", 1), ("forced", 2), (ATTEMPTED, 3)]);
    }

    #[test]
    fn a_copy_keeps_its_derived_id_and_a_later_releases_fields() {
        let record = parse(json!({"action": "granted", "later": ["view"]}));
        let copy = parse(json!(record));
        assert_eq!((&copy.id, copy.id.len()), (&record.id, 16));
        assert_eq!(Value::Object(copy.others), json!({"later": ["view"]}));
    }
}
