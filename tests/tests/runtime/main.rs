//! Tests of the state feed, the controller, the writer and the health server, each in isolation. They need only a NATS
//! server.
//!
//! Tokio's clock is not paused, because it would skip ahead to a timeout whenever a test waited for the server. So a
//! test asserts the order of events, or a minimum delay, and never that something is fast.

mod controller;
mod feed;
mod health;
mod inboxes;
mod old_names;
mod support;
mod tls;
mod writer;
