//! Restarts the processes of `berth up` that die or hang, and rotates their logs.
//!
//! Two processes do this. The *supervisor* looks after everything, and the *guard* after the supervisor alone. Neither
//! keeps anything on disk: in each round they read from the settings what should run, and from the pid files what does.
//! So either can be killed at any moment, and a full disk does not stop them.
//!
//! | File | Job |
//! |---|---|
//! | `rounds.rs` | The loop |
//! | `inventory.rs` | Lists the processes, and starts one |
//! | `probe.rs` | Asks a process whether it is alive |
//! | `policy.rs` | Decides, without I/O |
//! | `control.rs` | Lets commands start, pause and stop the two |

pub(crate) mod control;
mod inventory;
mod policy;
mod probe;
mod rounds;

pub(crate) use rounds::end_stopped;
pub use rounds::run;
