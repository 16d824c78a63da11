//! Berth against real servers, by subject. All scenarios are in one test program, because linking is slow.

mod access;
mod addons;
mod audit;
mod bus;
mod chaos;
mod compose;
mod drivers;
mod failures;
mod helm;
mod inspect;
mod monitoring;
mod nodes;
mod opencontrolplane;
mod people;
mod planes;
mod previous_releases;
mod recover;
mod requests;
mod snapshots;
mod tenancy;
mod tutorial;
