//! A check that runs beside a scenario, so that even a brief overbooking fails it.

use berth_tests::*;
use futures::StreamExt;

/// Watches the Clusters from now on. The returned future panics if a Cluster ever has more than `most_tenants` tenants,
/// or if there are ever more than `most_clusters` Clusters.
pub async fn watch_limits(plane: &Plane, most_tenants: usize, most_clusters: usize) -> impl Future<Output = ()> {
    let events = plane.api.watch(&Resource::from(Kind::Cluster).within(""), "").await.unwrap();
    let mut live = std::collections::HashSet::new();
    events.for_each(move |event| {
        let event = event.unwrap();
        let name = name_of(&event.object["metadata"]);
        match &*event.change {
            "ADDED" => live.insert(name),
            "DELETED" => live.remove(&name),
            _ => false,
        };
        assert!(
            tenants(&event.object).len() <= most_tenants && live.len() <= most_clusters,
            "{live:?} {}",
            event.object
        );
        async {}
    })
}
