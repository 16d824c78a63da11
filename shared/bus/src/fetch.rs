//! Fetches: a bus user reads an object through the plane's watcher, under that user's own RBAC.

use crate::audit::none_if_no_message;
use std::time::Duration;

use berth_model::{DnsLabel, manifest};
use futures::{Stream, StreamExt};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[allow(deprecated)]
pub use crate::deprecated::Miss;
use crate::{Bus, Responder, events::Report, subjects};

/// The size limit of a fetch. It is far more than a valid one needs, and small enough that parsing cannot delay other
/// users.
const MAX_BYTES: usize = 8 << 10;

/// A request to read one object.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Fetch {
    /// Optional for Berth's kinds and for the core group.
    pub api_version: Option<String>,
    /// The object's kind.
    pub kind: String,
    /// Its namespace; the user's default one if absent. A list takes `*` for all.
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
    /// Whether the reply holds everything that was asked for.
    pub ok: bool,
    /// Why the fetch failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<FetchError>,
    /// The reason in words.
    pub message: String,
    /// The object, if it could be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<Value>,
    /// The kubeconfig's text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubeconfig: Option<String>,
}

/// Any request on a user's fetch subject.
#[derive(Debug)]
#[non_exhaustive]
pub enum Query {
    /// One object.
    Object(Fetch),
    /// The objects of one kind, or all ClusterRequests and AccessRequests if `kind` is empty. `name` is empty.
    List(Fetch),
    /// The result of the event with this `Nats-Msg-Id`.
    Result(String),
}

/// The reply to a [`Query`].
#[derive(Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer {
    /// The fields that every reply has: `ok`, the reason for a failure, and the object if one was fetched.
    #[serde(flatten)]
    pub fetched: Fetched,
    /// The objects, if the query was for a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub items: Option<Vec<Value>>,
    /// The event's result, if that is what the query asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Report>,
}

impl From<Fetched> for Answer {
    fn from(fetched: Fetched) -> Self {
        Self { fetched, ..Self::default() }
    }
}

/// Why a [`Fetch`] failed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FetchError {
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
    pub fn miss(reason: FetchError, message: impl Into<String>) -> Self {
        Self { reason: Some(reason), message: message.into(), ..Self::default() }
    }
}

impl Bus {
    /// Reads one object as `user`.
    pub async fn fetch(&self, plane: &DnsLabel, user: &DnsLabel, fetch: &Fetch) -> Fetched {
        let fetched =
            self.ask_watcher(subjects::fetch(plane, user), Default::default(), fetch, Duration::from_secs(3)).await;
        fetched.unwrap_or_else(|error| Fetched::miss(FetchError::Unavailable, format!("plane {plane}: {error:#}")))
    }

    /// Lists objects as `user`. Leave `fetch.name` empty.
    pub async fn list(&self, plane: &DnsLabel, user: &DnsLabel, fetch: &Fetch) -> Answer {
        let answer =
            self.ask_watcher(subjects::fetch(plane, user), Default::default(), fetch, Duration::from_secs(15)).await;
        answer
            .unwrap_or_else(|error| Fetched::miss(FetchError::Unavailable, format!("plane {plane}: {error:#}")).into())
    }

    /// The stored result of the user's event with this `Nats-Msg-Id`, or the latest if there are several. Only the
    /// plane's watcher may ask.
    pub async fn find_result(&self, plane: &DnsLabel, user: &DnsLabel, id: &str) -> anyhow::Result<Option<Report>> {
        let (stream, subject) = (self.stream(subjects::RESULT_STREAM).await?, subjects::result(plane, user));
        let wanted = |payload: &[u8]| {
            serde_json::from_slice(payload).ok().filter(|report: &Report| report.id.as_deref() == Some(id))
        };
        // Try the last result first, because it is nearly always the one that is wanted.
        if let Some(report) = none_if_no_message(stream.get_last_raw_message_by_subject(&subject).await)?
            .and_then(|last| wanted(&last.payload))
        {
            return Ok(Some(report));
        }
        let (mut next, mut latest) = (1, None);
        while let Some(message) = none_if_no_message(stream.get_first_raw_message_by_subject(&subject, next).await)? {
            (next, latest) = (message.sequence + 1, wanted(&message.payload).or(latest));
        }
        Ok(latest)
    }

    /// Subscribes to users' queries to this plane. Yields the sender, the query or why it could not be parsed, and a
    /// handle for the reply.
    pub async fn queries(
        &self,
        plane: &DnsLabel,
    ) -> anyhow::Result<impl Stream<Item = (DnsLabel, Result<Query, String>, Responder<Answer>)> + use<>> {
        Ok(self.requests(subjects::fetch(plane, "*")).await?.filter_map(|(user, message, responder)| {
            std::future::ready(user.parse().ok().map(|user| (user, parse_query(&message.payload), responder)))
        }))
    }

    /// The server's size limit for one message, in bytes.
    pub fn max_payload(&self) -> usize {
        self.client.max_payload()
    }

    /// Like [`Self::queries`], but parses every request as a read of one object.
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

fn parse_query(payload: &[u8]) -> Result<Query, String> {
    let Value::Object(mut fields) = parse(payload)? else { return Err("it is not an object".into()) };
    if let Some(id) = fields.remove("result") {
        return id
            .as_str()
            .filter(|_| fields.is_empty())
            .map(|id| Query::Result(id.into()))
            .ok_or_else(|| "result takes an event's id as text, and no other field".into());
    }
    if *fields.entry("name").or_insert("".into()) == "" {
        fields.entry("kind").or_insert("".into());
    }
    let fetch: Fetch = serde_json::from_value(fields.into()).map_err(|error| error.to_string())?;
    Ok(if fetch.name.is_empty() && !fetch.kubeconfig { Query::List(fetch) } else { Query::Object(fetch) })
}

fn parse<T: serde::de::DeserializeOwned>(payload: &[u8]) -> Result<T, String> {
    if !manifest::is_as_small_as(payload, MAX_BYTES) {
        return Err(format!("the request is too large: the limit is {MAX_BYTES} bytes, with aliases expanded"));
    }
    serde_json::from_value(manifest::documents(payload)?.pop().unwrap_or_default()).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_large_fetch_is_refused_unread() {
        let fetch = |padding: usize| {
            super::parse::<super::Fetch>(format!("kind: A\nname: a\n#{}", "x".repeat(padding)).as_bytes())
        };
        assert_eq!(fetch(100).unwrap().name, "a");
        assert!(fetch(super::MAX_BYTES).unwrap_err().contains("too large"));
    }
}
