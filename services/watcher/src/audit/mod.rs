//! Gives each audited write exactly one entry in the audit log, whatever is killed and when.
//!
//! A plane and the bus cannot commit together. So the watcher notes an *intent* in its journal on the bus, makes the
//! write, stores the entry, and only then drops the intent. If it never hears how the write ended, it or its successor
//! looks at the object. Berth makes no other write to that object meanwhile, so the object still shows the answer. The
//! entry's id names the version that the write replaced, so storing an entry twice does no harm.
//!
//! | File | Job |
//! |---|---|
//! | `writes.rs` | Makes one write under these rules |
//! | `intent.rs` | Tells from an object whether a write was made |
//! | `ledger.rs` | Holds the open intents in memory |
//! | `journal.rs` | Saves them on the bus, resolves those in doubt, and stores the entries |
//! | `archivist.rs` | Copies the log into the platform plane, and back onto a bus that has lost it |
//! | `archive.rs` | That copy's ConfigMaps |

mod archive;
mod archivist;
mod intent;
mod journal;
mod ledger;
mod writes;

pub(crate) use archivist::Archivist;
pub(crate) use ledger::{Book, Ledger};
