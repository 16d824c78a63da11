//! A check that runs beside a scenario, so that even a brief overbooking fails it.

use berth_tests::*;
use futures::StreamExt;

/// Follows the Clusters from now on, and panics if one ever has more tenants or they are ever more than allowed.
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
