//! Runs a planner as a service: its work queue, back-off, leader election, health endpoints and shutdown.
//!
//! A service implements [`berth_model::Planner`], and calls `service.lead(planner).await`.

mod backoff;
mod cache;
mod controller;
mod deprecated;
mod health;
mod lanes;
mod leader;
mod listen;
mod membership;
mod otlp;
mod otlp_format;
mod service;
mod shutdown;
mod span;
mod timers;
mod writer;

pub use backoff::Backoff;
pub use controller::Controller;
#[allow(deprecated)]
pub use deprecated::Standing;
pub use health::{Counter, Gauge, Gauges, Health};
pub use listen::accept;
pub use membership::{Member, Membership, Peer};
pub use service::Service;
pub use shutdown::stop_signal;
pub use span::Span;
