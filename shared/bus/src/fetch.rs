//! Fetches: a bus user reads an object through the plane's watcher, under that user's own RBAC.

use std::time::Duration;

use berth_model::{DnsLabel, manifest};
use futures::{Stream, StreamExt};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Bus, Responder, subjects};

/// Far more than a fetch's fields can hold, and so little that parsing it delays nobody.
const MAX_BYTES: usize = 8 << 10;

/// Asks for one object.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Fetch {
    /// Optional for Berth's kinds and for the core group.
    pub api_version: Option<String>,
    /// The object's kind.
    pub kind: String,
    /// Its namespace; `default` if absent.
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
    /// For an AccessRequest: also return its kubeconfig, and fail until there is one.
    #[serde(default)]
    pub kubeconfig: bool,
}

/// The reply to a [`Fetch`].
#[derive(Default, Serialize, Deserialize)]
pub struct Fetched {
    /// Whether all that was asked for is here.
    pub ok: bool,
    /// Why not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Miss>,
    /// The reason in words.
    pub message: String,
    /// The object, if it could be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<Value>,
    /// The kubeconfig's text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubeconfig: Option<String>,
}

/// Why a [`Fetch`] failed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Miss {
    /// There is no such object.
    NotFound,
    /// The AccessRequest has no kubeconfig now.
    NotGranted,
    /// The request is malformed, or RBAC forbids it.
    Refused,
    /// The plane or its watcher cannot be reached. Ask again.
    Unavailable,
}

impl Fetched {
    /// A failure.
    pub fn miss(reason: Miss, message: impl Into<String>) -> Self {
        Self { reason: Some(reason), message: message.into(), ..Self::default() }
    }
}

impl Bus {
    /// Reads one object as `user`.
    pub async fn fetch(&self, plane: &DnsLabel, user: &DnsLabel, fetch: &Fetch) -> Fetched {
        let fetched =
            self.ask_watcher(subjects::fetch(plane, user), Default::default(), fetch, Duration::from_secs(3)).await;
        fetched.unwrap_or_else(|error| Fetched::miss(Miss::Unavailable, format!("plane {plane}: {error:#}")))
    }

    /// Users' reads of one plane, each with its user.
    pub async fn fetches(
        &self,
        plane: &DnsLabel,
    ) -> anyhow::Result<impl Stream<Item = (DnsLabel, Result<Fetch, String>, Responder<Fetched>)> + use<>> {
        Ok(self.requests(subjects::fetch(plane, "*")).await?.filter_map(|(user, message, responder)| {
            let fetch = parse(&message.payload);
            std::future::ready(user.parse().ok().map(|user| (user, fetch, responder)))
        }))
    }
}

fn parse(payload: &[u8]) -> Result<Fetch, String> {
    if !manifest::is_as_small_as(payload, MAX_BYTES) {
        return Err(format!("the request is too large: the limit is {MAX_BYTES} bytes, with aliases expanded"));
    }
    serde_json::from_value(manifest::documents(payload)?.pop().unwrap_or_default()).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_large_fetch_is_refused_unread() {
        let fetch = |padding: usize| super::parse(format!("kind: A\nname: a\n#{}", "x".repeat(padding)).as_bytes());
        assert_eq!(fetch(100).unwrap().name, "a");
        assert!(fetch(super::MAX_BYTES).unwrap_err().contains("too large"));
    }
}
