//! Kubernetes' rules for names. A name that passes cannot act as a wildcard in a NATS subject or as a path in a URL.

use std::{
    fmt,
    ops::Deref,
    str::FromStr,
    sync::{Arc, LazyLock},
};

use serde::{Deserialize, Serialize};

use crate::names::abridge;

/// A name that breaks Kubernetes' rules.
#[derive(Debug, thiserror::Error)]
#[error(
    "{name:?} is not a valid name: use at most {limit} lower-case letters, digits and {punctuation}, and start and end with a letter or digit"
)]
pub struct InvalidName {
    name: String,
    limit: usize,
    punctuation: &'static str,
}

fn has_label_syntax(text: &str) -> bool {
    !text.is_empty()
        && !text.starts_with('-')
        && !text.ends_with('-')
        && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
}

pub(crate) fn check_subdomain(name: &str) -> Result<(), InvalidName> {
    if name.len() <= 253 && name.split('.').all(has_label_syntax) {
        return Ok(());
    }
    Err(InvalidName { name: abridge(name), limit: 253, punctuation: "'-' or '.'" })
}

/// A DNS label: the name of a plane, user, provider group, worker or namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct DnsLabel(Arc<str>);

impl DnsLabel {
    /// The platform plane's name.
    pub fn platform() -> Self {
        static PLATFORM: LazyLock<DnsLabel> = LazyLock::new(|| DnsLabel::fixed("platform"));
        PLATFORM.clone()
    }

    /// A DNS label from a string literal.
    ///
    /// # Panics
    /// If it is not a DNS label.
    pub fn fixed(name: &'static str) -> Self {
        name.parse().expect("a fixed name is a DNS label")
    }

    /// Whether this names the platform plane.
    pub fn is_platform(&self) -> bool {
        &*self.0 == "platform"
    }
}

impl FromStr for DnsLabel {
    type Err = InvalidName;

    fn from_str(name: &str) -> Result<Self, InvalidName> {
        if name.len() <= 63 && has_label_syntax(name) {
            return Ok(Self(name.into()));
        }
        Err(InvalidName { name: abridge(name), limit: 63, punctuation: "'-'" })
    }
}

impl TryFrom<String> for DnsLabel {
    type Error = InvalidName;

    fn try_from(name: String) -> Result<Self, InvalidName> {
        name.parse()
    }
}

impl Deref for DnsLabel {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for DnsLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}
