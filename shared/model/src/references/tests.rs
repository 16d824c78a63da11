use serde_json::{Value, json};

use super::*;
use crate::{Any, Change, DnsLabel, Key, Kind, Meta, well_known};

fn object(plane: &'static str, kind: Kind, name: &str, uid: &str, mut body: Value) -> Any {
    body["metadata"]["uid"] = json!(uid);
    Any::parse(Key::new(&DnsLabel::fixed(plane), kind, "ns", name).unwrap(), body.to_string().as_bytes()).unwrap()
}

fn graph(objects: &[&Any]) -> Graph {
    let present = objects.iter().map(|object| Change::Present((*object).clone()));
    present.chain([Change::synced(&DnsLabel::platform())]).collect()
}

#[test]
fn a_cluster_is_an_orphan_only_once_its_tenants_plane_is_synced_without_it() {
    let metadata =
        json!({"finalizers": ["request.clusters.openmcp.cloud/r1"], "annotations": {"tenant.berth.dev/r1": "team"}});
    let cluster = object("platform", Kind::Cluster, "c", "c1", json!({"metadata": metadata}));
    let request = object("team", Kind::ClusterRequest, "r", "r1", json!({}));
    let mut graph = graph(&[&cluster]);
    assert_eq!(graph.orphan(&cluster), None);

    graph.apply(Change::synced(&DnsLabel::fixed("team")));
    let cause = graph.orphan(&cluster).unwrap().cause;
    assert_eq!(cause, "its owner, the ClusterRequest with uid r1 in plane team, is missing");

    graph.apply(Change::Garbled(request.key().clone()));
    assert_eq!(graph.orphan(&cluster), None);

    graph.apply(Change::Present(request.clone()));
    assert_eq!((graph.orphan(&cluster), graph.referrers(request.key())), (None, vec![&cluster]));

    graph.apply(Change::Deleted(cluster.key().clone(), Meta::default()));
    assert!(graph.referrers(request.key()).is_empty());
}

#[test]
fn a_later_account_of_the_same_name_owns_no_space() {
    let metadata = json!({"labels": {well_known::ACCOUNT: "a"}, "annotations": {well_known::ACCOUNT_UID: "first"}});
    let space = object("platform", Kind::Namespace, "s", "s1", json!({"metadata": metadata}));
    for (uid, is_orphan) in [("first", false), ("second", true)] {
        let account = object("platform", Kind::Account, "a", uid, json!({}));
        let graph = graph(&[&space, &account]);
        assert_eq!(graph.orphan(&space).is_some(), is_orphan);
        assert_eq!(graph.referrers(account.key()).is_empty(), is_orphan);
    }
}

#[test]
fn a_tenants_namespace_outlives_its_request_and_a_grant_does_not() {
    let request = json!({"plane": "platform", "namespace": "ns", "name": "r", "uid": "r1"});
    for (token, is_orphan) in [(Value::Null, true), (json!({}), false)] {
        let spec = json!({"cluster": "c", "clusterUid": "c1", "request": request, "token": token});
        let access = object("platform", Kind::Access, "c.x", "a1", json!({"spec": spec}));
        let graph = graph(&[&access]);
        assert_eq!((graph.orphan(&access).is_some(), graph.dangling(&access).len()), (is_orphan, 2));
    }
}
