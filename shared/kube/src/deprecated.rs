//! Behaviour that is kept only for compatibility with an earlier release.

/// Converts a Secret's value that was saved as UTF-16; `None` if it is not text.
pub(crate) fn utf16_file(bytes: &[u8]) -> Option<String> {
    berth_model::manifest::decode(bytes).ok()
}
