//! Rules that several services, or a service and the command line, must decide alike.

pub mod brake;
pub mod coverage;
pub mod node_access;
pub mod placement;
pub mod routing;
