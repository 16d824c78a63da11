//! The identities under which services connect to the bus.

use std::fmt;

use berth_model::DnsLabel;

/// A service's identity. Replicas share it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// The watcher of this plane.
    Watcher(DnsLabel),
    /// The scheduler.
    Scheduler,
    /// The access-granter.
    Granter,
    /// The tenancy service.
    Tenancy,
    /// A worker of this provider group.
    Provider(DnsLabel),
}

impl Role {
    /// The NATS user name. A bus user's name cannot hold a dot, so it never collides with a service's.
    pub fn user(&self) -> String {
        format!("berth.{self}")
    }

    /// The prefix of the subjects on which this role gets replies.
    pub fn inbox_prefix(&self) -> String {
        format!("_INBOX.{self}")
    }

    /// Reads what `Display` writes.
    pub fn parse(name: &str) -> Option<Self> {
        match name.split_once('-') {
            None if name == "scheduler" => Some(Self::Scheduler),
            None if name == "tenancy" => Some(Self::Tenancy),
            Some(("access", "granter")) => Some(Self::Granter),
            Some(("watcher", plane)) => plane.parse().ok().map(Self::Watcher),
            Some(("provider", group)) => group.parse().ok().map(Self::Provider),
            _ => None,
        }
    }
}

/// Writes the role's name. It is a single subject token, and is also used as a file name.
impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Watcher(plane) => write!(f, "watcher-{plane}"),
            Self::Scheduler => f.write_str("scheduler"),
            Self::Granter => f.write_str("access-granter"),
            Self::Tenancy => f.write_str("tenancy"),
            Self::Provider(group) => write!(f, "provider-{group}"),
        }
    }
}
