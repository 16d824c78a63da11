//! Taking access away does not wait behind giving it.

use std::pin::pin;

use berth_kube::WatchEvent;
use berth_tests::*;
use futures::StreamExt;

const GRANTS: usize = 160;

/// How many objects were created after a resourceVersion, before `count` changes that take access away.
async fn created_before(
    plane: &Plane,
    resource: Resource,
    since: &str,
    count: usize,
    takes_away: impl Fn(&WatchEvent) -> bool,
) -> usize {
    let mut events = pin!(plane.api.watch(&resource.within(""), since).await.unwrap());
    let (mut created, mut taken) = (0, std::collections::HashSet::new());
    while taken.len() < count {
        let event = in_time(events.next()).await.unwrap().unwrap();
        if event.change == "ADDED" {
            created += 1;
        } else if takes_away(&event) {
            taken.insert(event.object["metadata"]["uid"].to_string());
        }
    }
    created
}

/// Guards against a revocation that queues behind a burst of grants, in the access-granter or in the worker. Each is
/// paused until the grants and then the revocations have reached it, so the order in the plane shows what it did first.
#[tokio::test]
async fn a_revocation_does_not_wait_behind_a_burst_of_grants() {
    let berth = Berth::unstarted();
    succeeds(berth.command("up").env("BERTH_SUPERVISE", "0")).await;
    let plane = berth.plane("platform").await;
    let _driver = StandIn::install(&berth, &plane, "quick").await;
    plane.place(request("holder", "quick")).await;
    plane.apply(core("Namespace", "guests")).await;
    let view = json!({"roleRefs": [{"kind": "ClusterRole", "name": "view"}]});
    plane.apply(object(Kind::AccessPolicy, "open", view)).await;
    let names = ["deleted", "expired", "revoked", "guests/disallowed", "narrowed"];
    plane.apply_all(names.map(|name| access(name, "holder", "view"))).await;
    let mut users = Vec::new();
    for name in names {
        users.push(plane.granted(name).await);
    }

    let (granter, worker) = (berth.pid("access-granter").await, berth.pid("provider-1").await);
    signal(granter, Signal::STOP);
    signal(worker, Signal::STOP);
    plane.apply_all((0..GRANTS).map(|n| access(&format!("new-{n}"), "holder", "view"))).await;
    plane.delete(Kind::AccessRequest, "deleted").await;
    plane.patch(Kind::AccessRequest, "expired", json!({"spec": {"ttl": "1ms"}})).await;
    let uid = &plane.get(Kind::AccessRequest, "revoked").await.unwrap()["metadata"]["uid"];
    let subject = json!({"plane": "platform", "namespace": "default", "name": "revoked", "uid": uid});
    let revocation = json!({"request": subject, "decision": "Revoke", "approver": plane.api.user().await.unwrap()});
    plane.apply(object(Kind::AccessApproval, "revocation", revocation)).await;
    plane.delete(Kind::AccessPolicy, "open").await;
    let last = plane.patch(Kind::AccessRequest, "narrowed", json!({"spec": {"token": {"roleRefs": []}}})).await;
    let since = text(&last["metadata"]["resourceVersion"]);

    signal(granter, Signal::CONT);
    let is_changed = |event: &WatchEvent| event.object["metadata"]["generation"].as_i64() > Some(1);
    let authorized = created_before(&plane, Kind::Access.into(), since, names.len(), is_changed).await;
    assert!(authorized < GRANTS / 2, "the access-granter allowed {authorized} grants first");

    plane.wait_all(Kind::Access, |all| all.len() == GRANTS + names.len()).await;
    let last = plane.apply(core("Namespace", "now")).await;
    let since = text(&last["metadata"]["resourceVersion"]);
    signal(worker, Signal::CONT);
    let is_deleted = |event: &WatchEvent| event.change == "DELETED";
    let issued = created_before(&plane, Resource::CLUSTER_ROLE_BINDINGS, since, names.len(), is_deleted).await;
    assert!(issued < GRANTS / 2, "the worker issued {issued} grants first");

    for user in users {
        until("its token is refused", async || !user.may_list(Resource::CONFIG_MAPS, "default").await).await;
    }
    let is_granted = |request: &&Value| request["status"]["phase"] == "Granted";
    plane.wait_all(Kind::AccessRequest, |all| all.iter().filter(is_granted).count() == GRANTS + 1).await;
}
