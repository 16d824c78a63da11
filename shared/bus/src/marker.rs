//! Decides whether to trust a plane's marker: the Plane object in which its watcher reports that the plane is synced.
//!
//! A state stream that is not flushed to disk may lose its last messages when the NATS server stops. A surviving marker
//! would then report outdated state as synced, and that state could still hold a revoked grant. So each marker records
//! the id of the server process that it was published to, and is not trusted after that server restarts.

use std::collections::BTreeMap;

use berth_model::{
    DnsLabel, Key,
    kinds::{Plane, PlaneSpec},
};

use crate::{Bus, reader::Reader, subjects};

/// Annotation on a Plane: the `server_id`, which NATS generates randomly at each start.
const SERVER: &str = "berth.dev/bus-server";
/// Annotation on a Plane: its watcher keeps the workers' inboxes up to date. A watcher of an earlier release does not.
const INBOXES: &str = "berth.dev/inboxes";

impl Bus {
    /// The annotations for the Plane object of a watcher that starts to list its plane now.
    pub fn marker_annotations(&self) -> BTreeMap<String, String> {
        let server = self.has_async_state().then(|| (SERVER.into(), self.client.server_info().server_id));
        server.into_iter().chain([(INBOXES.into(), "true".into())]).collect()
    }

    /// Whether the platform plane's watcher is of an earlier release that does not write to the workers' inboxes.
    pub async fn lacks_inboxes(&self) -> anyhow::Result<bool> {
        let key = Key::marker(&DnsLabel::platform());
        let mut reader = Reader::open(self, vec![subjects::state(&key)], false).await?;
        let markers = reader.replay(|message, _| Plane::parse(key.clone(), &message.payload).ok()).await?;
        Ok(markers.last().is_some_and(|marker| !marker.meta.flag(INBOXES)))
    }

    /// Whether the server has restarted since a Plane object was published, and may have lost state.
    fn has_restarted_since(&self, marker: &Plane) -> bool {
        marker.meta.annotation(SERVER).is_some_and(|id| id != self.client.server_info().server_id)
    }

    /// If a marker says that its plane is synced but cannot be trusted, returns the spec to use instead, which says
    /// that the plane is not synced and why. Otherwise returns `None`.
    pub(crate) fn override_untrusted_marker(&self, marker: &Plane, needs_inboxes: bool) -> Option<PlaneSpec> {
        let cause = match () {
            () if !marker.spec.synced => return None,
            () if self.has_restarted_since(marker) => "the bus has restarted, and its watcher has not listed it since",
            () if needs_inboxes && !marker.meta.flag(INBOXES) => "its watcher is of an earlier release. Upgrade it",
            () => return None,
        };
        Some(PlaneSpec { synced: false, message: cause.into() })
    }
}
