//! Rules on which several services, or a service and the command line, must reach the same decision.

pub mod brake;
pub mod coverage;
pub mod node_access;
pub mod placement;
pub mod routing;
