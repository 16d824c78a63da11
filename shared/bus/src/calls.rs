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

/// How long a watcher works on one call.
pub const DEADLINE: Duration = Duration::from_secs(10);

/// Operations on one plane. They run in order and stop at the first failure.
pub type Call = Vec<(Key, Op)>;

/// The watcher's reply to a call.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// The answers of the operations that succeeded.
    pub done: Vec<Written>,
    /// Why the operation after those failed; `None` if all succeeded.
    pub failure: Option<Failure>,
}

/// An outcome as it travels.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer {
    /// What became of the operations.
    #[serde(flatten)]
    pub outcome: Outcome,
    /// Whether the watcher sees to their audit records. During an upgrade, an older one leaves that to the caller.
    #[serde(default)]
    pub is_recorded: bool,
}

impl Responder<Outcome> {
    /// Replies, and says that the caller's audit records are seen to.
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

    /// Like [`Self::call_traced`]. An urgent call takes access away, and waits behind no other sort in the watcher.
    /// `records` has the audit record of each operation that has one, which the watcher stores if that succeeds.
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

    /// For a watcher: the calls to its plane, each with its caller's role.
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
