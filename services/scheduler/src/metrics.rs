//! The metrics of each purpose. Every replica reports the same figures, from its cache.

use std::{convert::Infallible, time::Duration};

use berth_model::{Known, kinds::*};
use berth_runtime::{Controller, Gauges, Health};

use crate::{
    Scheduler, config,
    index::{Term, View},
};

const INTERVAL: Duration = Duration::from_secs(1);
const METRICS: [(&str, &str); 4] = [
    ("purpose_warm_wanted", "The size of the purpose's warm pool"),
    ("purpose_warm_ready", "Warm clusters that are ready to be handed out"),
    ("purpose_waiting_requests", "Requests that have no cluster yet"),
    ("purpose_longest_wait_seconds", "How long the oldest of those requests has waited"),
];

/// Each purpose's figures, in the order of [`METRICS`].
fn figures(view: &View) -> Known<Vec<(String, [i64; 4])>> {
    let settings = config::settings(view)?;
    let figures_of = |(name, purpose): (&String, &Purpose)| {
        let ready = crate::pool::Pool::read(view, name, Some(purpose)).ready();
        let oldest = view.find::<ClusterRequestSpec>(Term::Waiting(name.clone())).next();
        let wait = oldest.map_or(0, |request| (view.now - request.meta.creation_timestamp).num_seconds().max(0));
        (name.clone(), [purpose.warm.into(), ready as i64, view.count(Term::Waiting(name.clone())) as i64, wait])
    };
    Ok(settings.purpose_mappings.iter().map(figures_of).collect())
}

pub(crate) async fn measure(controller: &Controller<Scheduler>, health: &Health) -> Infallible {
    let metrics = METRICS.map(|(name, help)| health.metric::<Gauges>(name, help));
    loop {
        // While the plane is not synced the figures are unknown, and left out.
        metrics.iter().for_each(Gauges::clear);
        for (purpose, values) in controller.read(figures).unwrap_or_default() {
            // Escape the label's value here, because the Prometheus encoder does not.
            let labels = vec![("purpose", purpose.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n"))];
            metrics.iter().zip(values).for_each(|(metric, value)| _ = metric.get_or_create(&labels).set(value));
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
