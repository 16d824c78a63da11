//! JSON over NATS request and reply. No stream stores these messages, so they may carry credentials.

use std::{marker::PhantomData, time::Duration};

use anyhow::{anyhow, bail, ensure};
use async_nats::{Client, HeaderMap, Message, Request, RequestErrorKind, Subject};
use berth_model::{audit::Record, trace::TraceContext};
use futures::{Stream, StreamExt};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Bus, headers::header, trace::call_contexts};

pub(crate) const URGENT_HEADER: &str = "Berth-Urgent";
pub(crate) const AUDIT_HEADER: &str = "Berth-Audit";

/// Sends the reply to one request.
pub struct Responder<Reply> {
    client: Client,
    pub(crate) subject: Subject,
    /// For a call: the trace context of each operation, where the caller sent one.
    pub traces: Vec<Option<TraceContext>>,
    /// For a call: whether it revokes access, and so must not be queued behind ordinary calls.
    pub is_urgent: bool,
    /// For a call: the audit record of each operation, where the caller sent one.
    pub records: Vec<Option<Record>>,
    reply: PhantomData<fn(Reply)>,
}

impl<Reply: Serialize> Responder<Reply> {
    /// Sends the reply. If it is lost, the caller times out and asks again.
    pub async fn send(self, reply: Reply) {
        self.send_json(reply).await;
    }

    pub(crate) async fn send_json(self, reply: impl Serialize) {
        let payload = serde_json::to_vec(&reply).unwrap_or_default();
        if let Err(error) = self.client.publish(self.subject, payload.into()).await {
            tracing::warn!("cannot reply: {error}");
        }
    }
}

impl Bus {
    pub(crate) async fn ask_watcher<Reply: DeserializeOwned>(
        &self,
        subject: String,
        headers: HeaderMap,
        body: &impl Serialize,
        timeout: Duration,
    ) -> anyhow::Result<Reply> {
        // Fail at once while disconnected. The client would buffer the request, and the watcher would run it long after
        // the caller had given up.
        ensure!(self.is_connected(), "not connected to the bus");
        let request = Request::new().payload(serde_json::to_vec(body)?.into()).timeout(Some(timeout));
        let request = if headers.is_empty() { request } else { request.headers(headers) };
        let reply = tokio::select! {
            reply = self.client.send_request(subject, request) => reply,
            () = self.reconnected() => bail!("the bus has reconnected"),
        };
        let reply = reply.map_err(|error| match error.kind() {
            RequestErrorKind::NoResponders => anyhow!("its watcher is not running"),
            RequestErrorKind::TimedOut => anyhow!("its watcher does not answer"),
            _ => error.into(),
        })?;
        Ok(serde_json::from_slice(&reply.payload)?)
    }

    /// Subscribes to requests. Each comes with its caller's name, which is the subject's last token. The name can be
    /// trusted, because NATS' permissions let nobody else publish on that subject. The queue group gives each request
    /// to one watcher, even while two think that they lead.
    pub(crate) async fn requests<Reply>(
        &self,
        filter: String,
    ) -> anyhow::Result<impl Stream<Item = (String, Message, Responder<Reply>)> + use<Reply>> {
        let client = self.client.clone();
        let messages = client.queue_subscribe(filter, "watcher".into()).await?;
        Ok(messages.filter_map(move |message| {
            let responder = message.reply.clone().map(|subject| Responder {
                client: client.clone(),
                subject,
                traces: call_contexts(&message),
                is_urgent: header(&message, URGENT_HEADER).is_some(),
                records: header(&message, AUDIT_HEADER)
                    .and_then(|records| serde_json::from_str(records).ok())
                    .unwrap_or_default(),
                reply: PhantomData,
            });
            let caller = message.subject.rsplit('.').next().unwrap_or_default().to_owned();
            std::future::ready(responder.map(|responder| (caller, message, responder)))
        }))
    }
}
