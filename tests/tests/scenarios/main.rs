//! Berth against real servers. One binary, because linking is slow.

mod access;
mod bus_security;
mod chaos;
mod compose;
mod crashes;
mod driver_scripts;
mod drivers;
mod events;
mod health;
mod helm;
mod inspect;
mod main_job;
mod node_access;
mod nodes;
mod oidc;
mod opencontrolplane;
mod planes;
mod policies;
mod pools;
mod recover;
mod scheduling;
mod simulated_nodes;
mod tenancy;
mod their_access;
mod tokens;
mod workers;
