//! Old public names, which programs that were written against an earlier release still use.

use berth_kube::{Api, Login};

use crate::{Client, Platform};

/// The old name of [`FetchError`](crate::FetchError).
#[deprecated(note = "renamed to `FetchError`")]
pub use crate::FetchError as Miss;

impl Client {
    /// The old name of [`Self::mark_forced_release`].
    #[deprecated(note = "renamed to `mark_forced_release`")]
    pub async fn claim_release(&self, name: &str) -> anyhow::Result<()> {
        self.mark_forced_release(name).await
    }
}

impl Platform {
    /// The old name of [`Self::create_admin_service_account`].
    #[deprecated(note = "renamed to `create_admin_service_account`")]
    pub async fn make_own_account(&self, target: &Api, cluster: &str) -> anyhow::Result<Login> {
        self.create_admin_service_account(target, cluster).await
    }
}
