//! Taking access away does not wait behind giving it.

use std::{collections::HashSet, pin::pin};

use berth_kube::{ObjectExt, WatchEvent};
use berth_tests::*;
use futures::StreamExt;

const GRANTS: usize = 160;
/// The names of five AccessRequests, one for each way of losing access.
const VICTIMS: [&str; 5] = ["deleted", "expired", "revoked", "disallowed", "narrowed"];

/// Grants each of [`VICTIMS`] for one round, and returns a client for each token. The request `disallowed` is in a
/// namespace of its own, so that only the round's AccessPolicy allows it.
async fn grant_victims(plane: &Plane, round: &str) -> Vec<Plane> {
    plane.apply(core("Namespace", round)).await;
    let view = json!({"namespaces": [round], "roleRefs": [{"kind": "ClusterRole", "name": "view"}]});
    plane.apply(object(Kind::AccessPolicy, round, view)).await;
    let mut users = Vec::new();
    for victim in VICTIMS {
        let name = if victim == "disallowed" { format!("{round}/{victim}") } else { format!("{round}-{victim}") };
        plane.apply(access(&name, "holder", "view")).await;
        users.push(plane.granted(&name).await);
    }
    users
}

/// Takes each victim's access away, and returns the plane's resourceVersion after that.
async fn take_away(plane: &Plane, round: &str) -> String {
    let name = |victim: &str| format!("{round}-{victim}");
    plane.delete(Kind::AccessRequest, &name("deleted")).await;
    plane.patch(Kind::AccessRequest, &name("expired"), json!({"spec": {"ttl": "1ms"}})).await;
    let uid = &plane.get(Kind::AccessRequest, &name("revoked")).await.unwrap()["metadata"]["uid"];
    let subject = json!({"plane": "platform", "namespace": "default", "name": name("revoked"), "uid": uid});
    let revocation = json!({"request": subject, "decision": "Revoke", "approver": plane.api.user().await.unwrap()});
    plane.apply(object(Kind::AccessApproval, &name("revocation"), revocation)).await;
    plane.delete(Kind::AccessPolicy, round).await;
    let no_rights = json!({"spec": {"token": {"roleRefs": []}}});
    plane.patch(Kind::AccessRequest, &name("narrowed"), no_rights).await.resource_version().unwrap().into()
}

/// The resourceVersion of a write, as a number. Every resource is in one etcd, so it orders all of the plane's writes.
fn position(event: &WatchEvent) -> u64 {
    event.object.resource_version().unwrap().parse().unwrap()
}

/// Waits until `count` objects have had a matching change since a resourceVersion. Returns the [`position`] of each
/// object's first such change.
async fn first_changes(
    plane: &Plane,
    resource: Resource,
    since: &str,
    count: usize,
    matches: impl Fn(&WatchEvent) -> bool,
) -> Vec<u64> {
    let mut events = pin!(plane.api.watch(&resource.within(""), since).await.unwrap());
    let (mut seen, mut positions) = (HashSet::new(), Vec::new());
    while positions.len() < count {
        let event = in_time(events.next()).await.unwrap().unwrap();
        if matches(&event) && seen.insert(event.object.uid().unwrap().to_owned()) {
            positions.push(position(&event));
        }
    }
    positions
}

#[track_caller]
fn assert_revoked_first(service: &str, grants: &[u64], revocations: &[u64]) {
    let ahead = grants.iter().filter(|grant| Some(*grant) < revocations.last()).count();
    assert!(ahead < GRANTS / 2, "the {service} began {ahead} of {GRANTS} grants before it had revoked");
}

/// Guards against a revocation that queues behind a burst of grants, in the access-granter or in the worker. Each is
/// paused until the grants and then the revocations have reached it, so the order in the plane shows what it did first.
#[tokio::test]
async fn a_revocation_does_not_wait_behind_a_burst_of_grants() {
    let (berth, plane) = Berth::up("").await;
    let _driver = StandIn::install(&berth, &plane, "quick").await;
    plane.place(request("holder", "quick")).await;
    let users = tokio::join!(grant_victims(&plane, "first"), grant_victims(&plane, "second"));

    let (granter, worker) = (berth.pid("access-granter").await, berth.pid("provider-1").await);
    signal(granter, Signal::STOP);
    signal(worker, Signal::STOP);
    plane.apply_all((0..GRANTS).map(|n| access(&format!("new-{n}"), "holder", "view"))).await;
    let since = take_away(&plane, "first").await;
    signal(granter, Signal::CONT);
    // A grant begins with its request's finalizer. Deleting or editing an Access raises its generation.
    let is_new = |event: &WatchEvent| event.object.name().starts_with("new-");
    let is_changed = |event: &WatchEvent| event.object.object_meta().generation > Some(1);
    let (grants, revocations) = tokio::join!(
        first_changes(&plane, Kind::AccessRequest.into(), &since, GRANTS, is_new),
        first_changes(&plane, Kind::Access.into(), &since, VICTIMS.len(), is_changed),
    );
    assert_revoked_first("access-granter", &grants, &revocations);

    // The access-granter wrote those revocations first, so they are ahead in the worker's queue anyway. Testing the
    // worker takes a second round of revocations, which reach it after the grants.
    plane.wait_all(Kind::Access, |all| all.len() == GRANTS + 2 * VICTIMS.len()).await;
    take_away(&plane, "second").await;
    let revocations = first_changes(&plane, Kind::Access.into(), &since, 2 * VICTIMS.len(), is_changed).await;
    let since = revocations.last().unwrap().to_string();
    signal(worker, Signal::CONT);
    let (grants, revocations) = tokio::join!(
        first_changes(&plane, Resource::CLUSTER_ROLE_BINDINGS, &since, GRANTS, |event| event.change == "ADDED"),
        first_changes(&plane, Resource::CLUSTER_ROLE_BINDINGS, &since, revocations.len(), |event| event.change
            == "DELETED"),
    );
    assert_revoked_first("worker", &grants, &revocations);

    for user in users.0.iter().chain(&users.1) {
        until("its token is refused", async || !user.may_list(Resource::CONFIG_MAPS, "default").await).await;
    }
    let is_granted = |request: &&Value| request["status"]["phase"] == "Granted";
    plane.wait_all(Kind::AccessRequest, |all| all.iter().filter(is_granted).count() == GRANTS + 2).await;
}
