//! Services that crash, replicas that take over, and targets that stop answering.

mod crashes;
mod replicas;
mod supervision;
mod targets;
