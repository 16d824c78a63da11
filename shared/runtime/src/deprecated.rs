//! What is kept only because an earlier release offered it.

use tokio::sync::watch;

use crate::{Member, Membership};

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
