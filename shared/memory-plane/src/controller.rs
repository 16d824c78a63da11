//! Runs controllers on the planes until they converge.

use berth_model::Time;
use chrono::TimeDelta;

use crate::planes::Planes;

/// Far more steps than any real chain of decisions takes. Controllers that need more are undoing each other's work.
const MAX_STEPS: usize = 20_000;

/// Something that reacts to the planes' objects.
pub trait Controller {
    /// Does the work that is pending now, and returns whether there was any.
    fn step(&mut self, planes: &mut Planes) -> bool;

    /// When it will next have work even if nothing changes.
    fn next_timer(&self) -> Option<Time> {
        None
    }
}

/// The controllers did not converge: they still had work after the maximum number of steps.
#[derive(Debug, thiserror::Error)]
#[error("the services do not come to rest on this state")]
pub struct NotSettled;

/// Runs the controllers until none has work. A controller takes a step only when all those before it in the list are
/// idle.
///
/// While all are idle, the clock jumps to their next timer, as long as that is within `horizon` of the start.
pub fn settle(
    planes: &mut Planes,
    controllers: &mut [&mut dyn Controller],
    horizon: TimeDelta,
) -> Result<(), NotSettled> {
    let end = planes.now + horizon;
    for _ in 0..MAX_STEPS {
        if controllers.iter_mut().any(|controller| controller.step(planes)) {
            continue;
        }
        match controllers.iter().filter_map(|controller| controller.next_timer()).min() {
            Some(due) if due <= end => planes.now = due,
            _ => return Ok(()),
        }
    }
    Err(NotSettled)
}
