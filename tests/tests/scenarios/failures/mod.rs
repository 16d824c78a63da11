//! Services that crash, replicas that take over, and targets that stop answering.

mod crashes;
mod hung;
mod late_creates;
mod replicas;
mod supervision;
mod targets;
mod true_status;
