//! Restarts the processes of `berth up` that die or hang, and rotates their logs.
//!
//! Two processes do this. The *supervisor* monitors every other process, and the *guard* monitors only the supervisor.
//! Each runs a loop, and one pass of it is a *round*. Neither keeps state on disk: each round reads the desired
//! processes from the settings, and the running ones from the pid files. So either can be killed at any moment, and a
//! full disk does not stop them.
//!
//! | File | Job |
//! |---|---|
//! | `rounds.rs` | The loop |
//! | `inventory.rs` | Lists the processes, and starts one |
//! | `probe.rs` | Asks a process whether it is alive |
//! | `policy.rs` | Decides, without I/O |
//! | `control.rs` | Lets commands start, pause and stop the supervisor and the guard |

pub(crate) mod control;
mod inventory;
mod policy;
mod probe;
mod rounds;

pub(crate) use rounds::kill_stopped;
pub use rounds::run;
