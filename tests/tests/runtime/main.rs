//! The state feed, the controller, the writer and the health server, each alone. They need only a NATS server.
//!
//! The clock is not paused: Tokio would skip ahead to a timeout whenever it waited for the server. So a test asserts
//! the order of events, or that a delay is at least so long, and never that something is fast.

mod controller;
mod feed;
mod health;
mod inboxes;
mod old_names;
mod support;
mod tls;
mod writer;
