//! Old public names, which programs that were written against an earlier release still use.

use berth_model::audit::Record;

use crate::Bus;

impl Bus {
    /// Like [`Bus::restore_record`], but does not return the record's position.
    #[deprecated(note = "use `restore_record`")]
    pub async fn put_record_back(&self, subject: String, record: &Record) -> anyhow::Result<()> {
        self.restore_record(subject, record).await.map(drop)
    }
}
