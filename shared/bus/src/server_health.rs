//! Asks a NATS server that Berth runs whether it still stores messages.
//!
//! After a failed write, as on a full disk, NATS stops writing to the stream or disables JetStream until it is
//! restarted. It keeps accepting connections, so only its own health check reveals the failure.

use berth_model::json::to_value;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Bus,
    server_config::{Account, Permissions, User},
};

const HEALTH: &str = "$SYS.REQ.SERVER.PING.HEALTHZ";
/// The NATS user that may call the server's health check, and may do nothing else. No team can have this name.
pub const USER: &str = "berth.health";
/// The name of the server's system account.
pub const ACCOUNT: &str = "$SYS";

/// The system account's block in the server's configuration.
pub fn account(password: &str) -> Value {
    let permissions = Some(Permissions::allow(vec![HEALTH.into()], vec!["_INBOX.>".into()]));
    to_value(Account {
        users: vec![User { user: USER.into(), password: password.into(), permissions }],
        ..Account::default()
    })
}

#[derive(Deserialize)]
struct Reply {
    data: Report,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Report {
    error: String,
    errors: Vec<Report>,
}

impl Report {
    /// The first error that a restart would fix. A stream that "could not be recovered" is ignored: its folder cannot
    /// be opened, for example because its creation failed, and a restart would not change that.
    fn restart_reason(self) -> Option<String> {
        let mut errors = self.errors.into_iter().map(|detail| detail.error).chain([self.error]);
        errors.find(|error| !error.is_empty() && !error.contains("could not be recovered"))
    }
}

impl Bus {
    /// Why the server needs a restart, if it does. Only [`USER`] may ask.
    pub async fn storage_error(&self) -> anyhow::Result<Option<String>> {
        let reply = self.client.request(HEALTH, r#"{"details": true}"#.into()).await?;
        Ok(serde_json::from_slice::<Reply>(&reply.payload)?.data.restart_reason())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stream_that_does_not_open_neither_asks_for_a_restart_nor_hides_one_that_is_frozen() {
        let restart_reason = |report| serde_json::from_value::<Report>(report).unwrap().restart_reason();
        let [lost, frozen] = ["stream 'A' could not be recovered", "stream 'B' write error"];
        assert_eq!(restart_reason(json!({"status": "ok"})), None);
        assert_eq!(restart_reason(json!({"errors": [{"error": lost}]})), None);
        assert_eq!(restart_reason(json!({"errors": [{"error": lost}, {"error": frozen}]})).as_deref(), Some(frozen));
        assert!(restart_reason(json!({"error": "JetStream not enabled"})).is_some());
    }
}
