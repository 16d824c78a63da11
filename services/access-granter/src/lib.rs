//! Decides who gets which rights on which cluster.
//!
//! ```text
//!  AccessRequest ─► allowed by the default policy?  ─ yes ─► Access ─► the cluster's worker issues
//!  (any plane)      its namespace holds the cluster,           ▲       the token and its bindings
//!                   or is a space on it                        │
//!                        │ no                                  │
//!                        ▼                                     │
//!                   allowed by an AccessPolicy, with ─ yes ────┘
//!                   the AccessApprovals that it needs?
//!                        │ no
//!                        ▼
//!                   Denied or Pending, and any Access is deleted ─► the worker revokes the token
//! ```
//!
//! An Access, in the platform plane, is the record that a grant is authorized. The decision is made again whenever
//! anything that it read has changed, so a grant lasts only as long as it would still be given.
//!
//! `decide.rs` makes the decision, `request.rs` acts on it, and `revoke.rs` lists each way in which a grant ends. All
//! of it is pure: cached objects and the time in, conditional writes out. This service never sees a credential.
//!
//! A *foreign provider* is an OpenControlPlane provider other than Berth's workers. It reads AccessRequests itself, so
//! an allowed request for one of its clusters is handed over to it, and gets no Access.

mod access;
mod approval;
mod decide;
mod index;
mod planner;
mod policy;
mod request;
mod revoke;
mod shared_cluster;
mod space;
mod tenant_namespace;
#[cfg(test)]
mod tests;

pub use index::Term;
pub use planner::{Granter, Task};
