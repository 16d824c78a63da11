//! How a long call tells its caller what is going on.

use std::{fmt, sync::Arc};

/// A message for the person who waits for a call. Its wording may change between releases. It may quote a server or
/// another user, so escape control characters before you print it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Progress {
    /// A step has begun.
    Step(String),
    /// What the call is waiting for. It is sent again only when that changes.
    Waiting(String),
    /// The call goes on, but its result may not be what the caller expects.
    Warning(String),
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Step(text) | Self::Waiting(text) | Self::Warning(text)) = self;
        f.write_str(text)
    }
}

pub(crate) type Callback = Arc<dyn Fn(Progress) + Send + Sync>;
