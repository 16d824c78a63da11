//! Old public names and behaviour, which are kept only for compatibility with an earlier release.

use crate::{Api, Discovery, Error, Resource, Submission};

/// Converts a Secret's value that was saved as UTF-16; `None` if it is not text.
pub(crate) fn utf16_file(bytes: &[u8]) -> Option<String> {
    berth_model::manifest::decode(bytes).ok()
}

impl Resource {
    /// The old name of [`Self::SERVICE_ACCOUNTS`].
    #[deprecated(note = "renamed to `SERVICE_ACCOUNTS`")]
    pub const ACCOUNTS: Self = Self::SERVICE_ACCOUNTS;
}

impl Discovery {
    /// The old name of [`Self::send_with_own_namespace`].
    #[deprecated(note = "renamed to `send_with_own_namespace`")]
    pub async fn send_from_home(
        &self,
        own: &Api,
        (user, home): (&Api, &str),
        object: &Submission,
        namespace: &mut String,
    ) -> Result<&'static str, Error> {
        self.send_with_own_namespace(own, (user, home), object, namespace).await
    }
}
