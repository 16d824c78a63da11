//! Calls: a service asks a plane's watcher to make conditional writes, because only the watcher can reach the plane.

use std::time::Duration;

use berth_model::{DnsLabel, Failure, Key, Op, Written, audit::Record, trace::TraceContext};
use futures::{Stream, StreamExt};
use serde::{Deserialize, Serialize};

use crate::{
    Bus, Responder, Role,
    request::{AUDIT_HEADER, URGENT_HEADER},
    subjects,
    trace::call_headers,
};

/// The longest that a watcher works on one call before it gives up.
pub const DEADLINE: Duration = Duration::from_secs(10);

/// Operations on one plane. They run in order and stop at the first failure.
pub type Call = Vec<(Key, Op)>;

/// The watcher's reply to a call.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// The result of each operation that succeeded, in order.
    pub done: Vec<Written>,
    /// Why the next operation failed; `None` if all succeeded.
    pub failure: Option<Failure>,
}

/// The watcher's reply as it is serialized on the bus.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer {
    /// The operations' results.
    #[serde(flatten)]
    pub outcome: Outcome,
    /// Whether the watcher stores the operations' audit records. A watcher of an older release does not, so during an
    /// upgrade the caller must store them.
    #[serde(default)]
    pub is_recorded: bool,
}

impl Responder<Outcome> {
    /// Replies, and tells the caller that the watcher takes care of storing the audit records.
    pub async fn send_recorded(self, outcome: Outcome) {
        self.send_json(Answer { outcome, is_recorded: true }).await;
    }
}

impl Bus {
    /// Sends a call to a plane's watcher. With no reply, the failure is [`Failure::Away`], and any of the operations
    /// may have happened.
    pub async fn call(&self, caller: &Role, plane: &DnsLabel, call: &Call) -> Outcome {
        self.call_traced(caller, plane, call, &[]).await
    }

    /// Like [`Self::call`], with each operation's trace context.
    pub async fn call_traced(
        &self,
        caller: &Role,
        plane: &DnsLabel,
        call: &Call,
        traces: &[Option<TraceContext>],
    ) -> Outcome {
        self.send_call(caller, plane, call, traces, &[], false).await.outcome
    }

    /// Like [`Self::call_traced`], with audit records and a priority. `records` has one element for each operation, and
    /// the watcher stores a record if its operation succeeds. Set `is_urgent` for a call that revokes access, so that
    /// the watcher does not queue it behind ordinary calls.
    pub async fn send_call(
        &self,
        caller: &Role,
        plane: &DnsLabel,
        call: &Call,
        traces: &[Option<TraceContext>],
        records: &[Option<Record>],
        is_urgent: bool,
    ) -> Answer {
        let (subject, mut headers) = (subjects::call(plane, &caller.to_string()), call_headers(traces));
        if is_urgent {
            headers.insert(URGENT_HEADER, "true");
        }
        if records.iter().any(Option::is_some) {
            headers.insert(AUDIT_HEADER, serde_json::to_string(records).unwrap_or_default());
        }
        let answer = self.ask_watcher(subject, headers, call, DEADLINE + Duration::from_secs(1)).await;
        answer.unwrap_or_else(|error| {
            let failure = Some(Failure::Away(format!("plane {plane}: {error:#}")));
            Answer { outcome: Outcome { done: vec![], failure }, is_recorded: false }
        })
    }

    /// Subscribes a watcher to the calls to its plane. Yields the caller's role, the call or why it could not be
    /// parsed, and a handle for the reply.
    pub async fn calls(
        &self,
        plane: &DnsLabel,
    ) -> anyhow::Result<impl Stream<Item = (Role, serde_json::Result<Call>, Responder<Outcome>)> + use<>> {
        Ok(self.requests(subjects::call(plane, "*")).await?.filter_map(|(caller, message, responder)| {
            // Drop a call whose reply subject is not the caller's own inbox. NATS does not check reply subjects, so a
            // caller could name a `state` subject and have the watcher's reply stored there.
            let own_inbox = |role: &Role| responder.subject.starts_with(&format!("{}.", role.inbox_prefix()));
            let role = Role::parse(&caller).filter(own_inbox);
            std::future::ready(role.map(|role| (role, serde_json::from_slice(&message.payload), responder)))
        }))
    }
}
