//! Berth as a NATS client sees it.

mod events;
mod permissions;
mod releases;
mod starvation;
