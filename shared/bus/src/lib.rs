//! Berth's protocol on NATS: its subjects, streams, calls and accounts. No other crate of the product imports
//! `async-nats`.
//!
//! A plane's watcher publishes each object to the state stream ([`state`]), and services cache it ([`feed`]). Workers
//! get their part through [`inboxes`]. Services write through [`calls`] to the watcher. Users send [`events`] and read
//! with [`fetch`]. [`accounts`] says who may use which of the [`subjects`].

pub mod accounts;
mod acknowledgement;
pub mod audit;
pub mod calls;
mod connection;
mod context;
mod deprecated;
pub mod events;
pub mod feed;
pub mod fetch;
mod headers;
pub mod inboxes;
mod journal;
mod marker;
pub mod presence;
mod reader;
mod request;
mod role;
mod server_config;
pub mod server_health;
pub mod state;
mod streams;
pub mod subjects;
pub mod tail;
mod trace;

pub use connection::Bus;
pub use context::Context;
pub use request::Responder;
pub use role::Role;
