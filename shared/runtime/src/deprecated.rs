//! What is kept only because an earlier release offered it.

use tokio::sync::watch;

use crate::{Member, Membership, Service};

/// The old name of [`Membership`].
#[deprecated(note = "renamed to `Membership`")]
pub type Standing = Membership;

impl Member {
    /// The old name of [`Self::membership`].
    #[deprecated(note = "renamed to `membership`")]
    pub fn standing(&self) -> watch::Receiver<Membership> {
        self.membership()
    }
}

impl Service {
    /// The old name of [`Self::join_leader_election`].
    #[deprecated(note = "renamed to `join_leader_election`")]
    pub async fn stand_for_leader(&self) -> anyhow::Result<Member> {
        self.join_leader_election().await
    }
}
