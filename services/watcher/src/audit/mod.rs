//! Gives each audited write exactly one entry in the audit log, even if a process crashes at any point.
//!
//! No transaction spans a plane and the bus, so the watcher uses a write-ahead log. It saves an *intent*, a record of
//! the write to come, in its *journal* on the bus. It then makes the write, stores the audit entry, and only then drops
//! the intent.
//!
//! If the write gets no response, this watcher or the next leader reads the object to find out whether the write was
//! applied. Berth's other writes to that object, except revocations, wait for that read, so the object still shows the
//! answer. The entry's id is derived from the resourceVersion that the write replaced, so storing an entry twice does
//! no harm.
//!
//! | File | Job |
//! |---|---|
//! | `writes.rs` | Makes one write under these rules |
//! | `intent.rs` | Tells from an object whether a write was made |
//! | `ledger.rs` | Holds the open intents in memory |
//! | `journal.rs` | Saves them on the bus, resolves those in doubt, and stores the entries |
//! | `archivist.rs` | Copies the log into the platform plane, and back onto a bus that has lost it |
//! | `archive.rs` | Reads and writes the ConfigMaps that hold the copy in the plane |

mod archive;
mod archivist;
mod intent;
mod journal;
mod ledger;
mod writes;

pub(crate) use archivist::Archivist;
pub(crate) use ledger::{Ledger, LedgerState};
