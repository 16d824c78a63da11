//! Berth against real servers. One binary, because linking is slow.

mod access;
mod bus_security;
mod compose;
mod crashes;
mod drivers;
mod events;
mod health;
mod helm;
mod main_job;
mod opencontrolplane;
mod planes;
mod pools;
mod scheduling;
mod workers;
