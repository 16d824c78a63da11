//! Everything that Berth says over NATS. No other crate of the product imports `async-nats`.

pub mod accounts;
mod audit;
pub mod calls;
mod connection;
mod context;
pub mod events;
pub mod feed;
pub mod fetch;
mod headers;
pub mod presence;
mod request;
mod role;
pub mod state;
mod streams;
pub mod subjects;
pub mod tail;
mod trace;

pub use connection::Bus;
pub use context::Context;
pub use request::Responder;
pub use role::Role;
