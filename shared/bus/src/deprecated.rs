//! Old public names, which programs that were written against an earlier release still use.

use std::time::Duration;

use berth_model::audit::Record;

use crate::{
    Bus,
    audit::{AuditLog, Extent, Position},
};

/// The old name of [`StateMessage`](crate::state::StateMessage).
#[deprecated(note = "renamed to `StateMessage`")]
pub type Fact = crate::state::StateMessage;

/// The old name of [`Heartbeat`](crate::presence::Heartbeat).
#[deprecated(note = "renamed to `Heartbeat`")]
pub type Beat = crate::presence::Heartbeat;

/// The old name of [`FetchError`](crate::fetch::FetchError).
#[deprecated(note = "renamed to `FetchError`")]
pub use crate::fetch::FetchError as Miss;

/// The old name of [`RETENTION`](crate::audit::RETENTION).
#[deprecated(note = "renamed to `RETENTION`")]
pub const LONGEST_KEPT: Duration = crate::audit::RETENTION;

/// The old name of [`MAX_BYTES`](crate::audit::MAX_BYTES).
#[deprecated(note = "renamed to `MAX_BYTES`")]
pub const MOST_BYTES: u64 = crate::audit::MAX_BYTES;

impl Bus {
    /// The old name of [`Self::storage_error`].
    #[deprecated(note = "renamed to `storage_error`")]
    pub async fn store_fault(&self) -> anyhow::Result<Option<String>> {
        self.storage_error().await
    }

    /// Like [`Bus::restore_record`], but does not return the record's position.
    #[deprecated(note = "use `restore_record`")]
    pub async fn put_record_back(&self, subject: String, record: &Record) -> anyhow::Result<()> {
        self.restore_record(subject, record).await.map(drop)
    }
}

impl AuditLog {
    /// The old name of [`Self::recorded_position`].
    #[deprecated(note = "renamed to `recorded_position`")]
    pub async fn noted(&self) -> anyhow::Result<Option<Position>> {
        self.recorded_position().await
    }

    /// The old name of [`Self::is_same_stream`].
    #[deprecated(note = "renamed to `is_same_stream`")]
    pub async fn continues(&self, position: &Position, extent: &Extent) -> anyhow::Result<bool> {
        self.is_same_stream(position, extent).await
    }

    /// The old name of [`Self::await_repair`].
    #[deprecated(note = "renamed to `await_repair`")]
    pub async fn await_whole(&self, patience: Duration) -> bool {
        self.await_repair(patience).await
    }
}
