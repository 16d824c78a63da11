//! The state feed, the controller and the writer, each alone with a real NATS server and no Kubernetes.
//!
//! The clock is not paused: Tokio would skip ahead to a timeout whenever it waited for the server. So a test asserts
//! the order of events, or that a delay is at least so long, and never that something is fast.

mod controller;
mod feed;
mod support;
mod writer;
