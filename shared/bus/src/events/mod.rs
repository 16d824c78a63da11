//! Events: manifests that users publish for a watcher to apply to its plane, and the results that they get back.

mod consumer;
mod crashes;
mod messages;
mod publish;
mod queue;

pub use messages::{Action, ObjectReport, Report};
pub use queue::{Event, Queue};
