//! Turns accounts, spaces, quotas, templates and bundles into Deliveries: the plain objects that one cluster must hold.
//!
//! ```text
//!  platform plane                    this service writes            a provider worker applies
//!
//!  Account ◄─ space (a Namespace) ─► Delivery, members' binding ─►  Namespace, RoleBindings
//!  AccountQuota ───────────────────► Delivery for each space ────►  ResourceQuota with that space's share
//!  Template ◄─ TemplateInstance ───► Delivery ───────────────────►  the rendered objects
//!  Bundle ─────────────────────────► Delivery for each cluster ──►  the Bundle's objects
//!  Account, Template ──────────────► Delivery for a child plane ─►  copies of them
//! ```
//!
//! This service never reaches a cluster. It learns what a cluster holds from the Delivery's status, which the worker
//! writes, and passes that on in the status of the object that the Delivery was made for, its *source*.
//!
//! - A *space* is a namespace in one of the fleet's clusters. A Namespace of the same name, labelled with its account,
//!   stands for it in the platform plane. It is *open* once its members have been given access.
//! - A *child plane* is a cluster that is itself a Berth platform plane, or runs kiosk. It gets accounts, not spaces.
//!
//! Start reading at `planner.rs`, which hands each kind to its own `plan` function. Those are pure: cached objects in,
//! conditional writes out. The only I/O besides these writes is running `helm template`.

mod account;
mod blocker;
mod bundle;
mod child_planes;
mod cluster;
mod delivery;
mod helm;
mod index;
mod instance;
mod job;
mod placement;
mod planner;
mod quota;
pub mod render;
mod replication;
mod space;
#[cfg(test)]
mod tests;

use berth_model::{DnsLabel, Planner};
use berth_runtime::{Controller, Service};
pub use index::Term;
pub use job::ChartJob;
pub use planner::{Task, Tenancy};

/// Plans until the process is told to stop. Of several replicas, one leads and the others stand by.
pub async fn run(service: Service) -> anyhow::Result<()> {
    let member = service.stand_for_leader().await?;
    let (controller, charts) = (Controller::new(&service, Tenancy), helm::ChartRenderer::default());
    let updates = service.bus.follow(Some(&DnsLabel::platform()), Tenancy::READS);
    let work =
        controller.run(updates, member.membership(), |replica| replica.leading, |job| charts.perform(&controller, job));
    member.until_stopped(work).await
}
