//! A bare NATS client, which knows only a context file.

use std::path::Path;

use async_nats::{Client, ConnectOptions, Event};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::*;

/// Connects, and also returns the errors that the server sends.
pub async fn connect(context: &Path) -> (Client, UnboundedReceiver<String>) {
    let context: Value = serde_json::from_slice(&std::fs::read(context).unwrap()).unwrap();
    let (sender, errors) = unbounded_channel();
    let options =
        ConnectOptions::with_user_and_password(text(&context["user"]).into(), text(&context["password"]).into())
            .custom_inbox_prefix(context["inbox_prefix"].as_str().unwrap_or("_INBOX"))
            .event_callback(move |event| {
                if let Event::ServerError(error) = event {
                    let _ = sender.send(error.to_string());
                }
                async {}
            });
    (options.connect(text(&context["url"]).split(',').collect::<Vec<_>>()).await.unwrap(), errors)
}

/// The last message on a state subject, read as `admin`: its `ce-type` and its payload.
pub async fn last_state(admin: &Client, subject: &str) -> Option<(String, Value)> {
    let stream =
        async_nats::jetstream::with_prefix(admin.clone(), "berth.js").get_stream_no_info("BERTH_STATE").await.ok()?;
    let message = stream.get_last_raw_message_by_subject(subject).await.ok()?;
    Some((
        message.headers.get("ce-type").map(ToString::to_string).unwrap_or_default(),
        serde_json::from_slice(&message.payload).unwrap_or_default(),
    ))
}
