//! The one thing that a plan can ask for besides writes: rendering a Helm chart, which needs I/O.

use std::sync::Arc;

use berth_model::{Key, Plan, kinds::*};

/// What each of this service's `plan` functions returns.
pub(crate) type TenancyPlan = Plan<Box<ChartJob>>;

/// A chart to render, and the Delivery to put its objects into.
pub struct ChartJob {
    pub(crate) instance: Arc<TemplateInstance>,
    pub(crate) template: Key,
    /// The Template's chart, with the instance's parameters filled into its values.
    pub(crate) chart: Helm,
    /// The key of the Delivery.
    pub(crate) key: Key,
    /// The Delivery as it is stored, if it exists.
    pub(crate) old: Option<Arc<Delivery>>,
    /// The Delivery's desired spec. So far it holds only the Template's plain manifests.
    pub(crate) spec: DeliverySpec,
}
