//! Every subject and stream name. A `plane` or `user` is a DNS label, or `*` in a filter.

use berth_model::{Key, Kind, routing::Inbox};

use crate::Role;

/// The stream with the last state of every object.
pub const STATE_STREAM: &str = "BERTH_STATE";
/// The stream of events' results.
pub const RESULT_STREAM: &str = "BERTH_RESULTS";
/// The stream of the audit log.
pub const AUDIT_STREAM: &str = "BERTH_AUDIT";
/// The stream in which each watcher records the audited writes that are in flight.
pub const JOURNAL_STREAM: &str = "BERTH_JOURNAL";
/// Where the platform plane's watcher notes how much of the audit log it has archived. Its last token is not a valid
/// plane name, so it cannot collide with a plane's journal.
pub const ARCHIVED: &str = "berth.journal._archived";
/// All state.
pub const ALL_STATE: &str = "berth.state.>";
/// All workers' inboxes. They are in the state stream.
pub const ALL_INBOXES: &str = "berth.work.>";
/// All of the audit log.
pub const ALL_AUDIT: &str = "berth.audit.>";
/// Every role's heartbeats.
pub const ALL_PRESENCE: &str = "berth.presence.*";
/// The one consumer of each user's stream.
pub const APPLY_CONSUMER: &str = "watcher";

/// The stream of one user's events for one plane. A DNS label has no `_`, so no two pairs give the same name.
pub fn apply_stream(plane: &str, user: &str) -> String {
    format!("BERTH_APPLY_{plane}_{user}")
}

/// Where a user publishes events: manifests to apply or delete.
pub fn apply(plane: &str, user: &str) -> String {
    format!("berth.apply.{plane}.{user}")
}

/// Where a user gets each event's result.
pub fn result(plane: &str, user: &str) -> String {
    format!("berth.result.{plane}.{user}")
}

/// Where a user gets each change to their requests.
pub fn change(plane: &str, user: &str) -> String {
    format!("berth.change.{plane}.{user}")
}

/// Where a user reads objects.
pub fn fetch(plane: &str, user: &str) -> String {
    format!("berth.fetch.{plane}.{user}")
}

/// Where a role calls a plane's watcher.
pub fn call(plane: &str, role: &str) -> String {
    format!("berth.call.{plane}.{role}")
}

/// Where a role's replicas exchange heartbeats.
pub fn presence(role: &Role) -> String {
    format!("berth.presence.{role}")
}

/// Where a role logs what it did.
pub fn audit(role: &Role, action: &str) -> String {
    audit_by(&role.to_string(), action)
}

/// Like [`audit()`], with the role given by its name.
pub fn audit_by(role: &str, action: &str) -> String {
    format!("berth.audit.{role}.{action}")
}

/// Where the bus user `admin` logs what an operator did. No role is named `admin`, so this cannot collide with a
/// service's subject.
pub fn admin_audit(action: &str) -> String {
    format!("berth.audit.admin.{action}")
}

/// A watcher's journal.
pub fn journal(plane: &str) -> String {
    format!("berth.journal.{plane}")
}

/// All of one plane's state.
pub fn plane_state(plane: &str) -> String {
    format!("berth.state.{plane}.>")
}

/// One plane's state of one kind.
pub fn kind_state(plane: &str, kind: Kind) -> String {
    format!("berth.state.{plane}.{}.>", kind.name().to_ascii_lowercase())
}

/// One object's state.
pub fn state(key: &Key) -> String {
    format!("berth.state.{}.{}", key.plane(), within_plane(key))
}

fn within_plane(key: &Key) -> String {
    let namespace = if key.kind().is_namespaced() { key.namespace() } else { "_" };
    format!("{}.{namespace}.{}", key.kind().name().to_ascii_lowercase(), key.name())
}

/// The prefix of the subjects in an inbox, without the dot before the kind.
pub fn inbox(Inbox { group, worker }: &Inbox) -> String {
    format!("berth.work.{group}.{}", worker.as_deref().unwrap_or("_"))
}

/// The copy of an object's state in an inbox.
pub fn in_inbox(to: &Inbox, key: &Key) -> String {
    format!("{}.{}", inbox(to), within_plane(key))
}

/// The inbox and the object of a subject that [`in_inbox`] makes.
pub fn parse_in_inbox(subject: &str) -> Option<(Inbox, Key)> {
    let mut tokens = subject.strip_prefix("berth.work.")?.splitn(3, '.');
    let group = tokens.next()?.parse().ok()?;
    let worker = Some(tokens.next()?).filter(|worker| *worker != "_").map(str::parse).transpose().ok()?;
    Some((Inbox { group, worker }, parse_state(&format!("berth.state.platform.{}", tokens.next()?))?))
}

/// The object whose state a subject carries; `None` for any subject that [`state`] does not make.
pub fn parse_state(subject: &str) -> Option<Key> {
    let mut tokens = subject.strip_prefix("berth.state.")?.splitn(4, '.');
    let (plane, kind) = (tokens.next()?.parse().ok()?, Kind::named(tokens.next()?)?);
    let key = Key::new(&plane, kind, tokens.next()?, tokens.next()?).ok()?;
    (state(&key) == subject).then_some(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_object_has_exactly_one_subject() {
        for (kind, subject) in [
            (Kind::Cluster, "berth.state.platform.cluster.ns.a.b.c"),
            (Kind::ClusterProfile, "berth.state.platform.clusterprofile._.a.b.c"),
        ] {
            let key = Key::platform(kind, "ns", "a.b.c").unwrap();
            assert_eq!(state(&key), subject);
            for worker in [None, "w".parse().ok()] {
                let inbox = Inbox { group: "g".parse().unwrap(), worker };
                assert_eq!(parse_in_inbox(&in_inbox(&inbox, &key)), Some((inbox, key.clone())));
            }
            assert_eq!(parse_state(subject), Some(key));
        }
        for alias in [
            "platform.Cluster.ns.a",
            "platform.clusterprofile.ns.a",
            "platform.cluster._.a",
            "platform.cluster.ns",
            "p.cluster.ns.*",
        ] {
            assert_eq!(parse_state(&format!("berth.state.{alias}")), None, "{alias}");
        }
    }
}
