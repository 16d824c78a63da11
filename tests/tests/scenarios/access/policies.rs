//! AccessPolicies, approvals, revocation by an operator, and the audit log.

use berth_tests::*;

const RBAC_V1: &str = "rbac.authorization.k8s.io/v1";

/// Starts Berth with a Cluster `default/prod` that no request holds. The platform plane's API server stands in for the
/// real cluster.
async fn with_prod(flags: &str) -> (Berth, Plane) {
    let (berth, plane) = Berth::up(flags).await;
    StandIn::install(&berth, &plane, "quick").await;
    let mut prod = object(Kind::Cluster, "prod", json!({"profile": "quick", "tenancy": "Shared"}));
    prod["metadata"]["labels"] = json!({"stage": "prod"});
    plane.apply(prod).await;
    (berth, plane)
}

fn on_prod(name: &str, token: Value) -> Value {
    object(Kind::AccessRequest, name, json!({"clusterRef": {"name": "prod", "namespace": "default"}, "token": token}))
}

fn viewing() -> Value {
    json!({"roleRefs": [{"kind": "ClusterRole", "name": "view"}]})
}

#[tokio::test]
async fn a_policy_allows_what_it_covers_and_tightening_it_revokes() {
    let (berth, plane) = with_prod("--plane tenant").await;
    let tenant = berth.plane("tenant").await;
    let reading = |verb: &str| json!({"permissions": [{"namespace": "apps", "rules": [{"apiGroups": [""], "resources": ["secrets"], "verbs": [verb]}]}]});
    plane.apply_all([on_prod("reader", reading("list")), on_prod("writer", reading("delete"))]).await;
    tenant.apply(on_prod("remote", viewing())).await;

    // The policy that the denial's message suggests really allows the request.
    let denied = plane.phase(Kind::AccessRequest, "reader", "Denied").await;
    let mut spec: Value = serde_json::from_str(message(&denied).split_once("clusters: ").unwrap().1).unwrap();
    (spec["clusters"], spec["roleRefs"]) = (json!({"matchLabels": {"stage": "prod"}}), viewing()["roleRefs"].take());
    plane.apply(object(Kind::AccessPolicy, "prod", spec)).await;
    let reader = plane.granted("reader").await;
    assert!(reader.may_list(Resource::SECRETS, "apps").await && !reader.may_list(Resource::SECRETS, "default").await);
    plane
        .await_message(
            Kind::AccessRequest,
            "writer",
            "AccessPolicy prod does not allow the verb delete on secrets in the API group \"\" in the namespace apps",
        )
        .await;
    tenant.phase(Kind::AccessRequest, "remote", "Denied").await;

    let edit = async |spec: Value| plane.patch(Kind::AccessPolicy, "prod", json!({"spec": spec})).await;
    edit(json!({"planes": ["*"], "permissions": []})).await;
    plane.phase(Kind::AccessRequest, "reader", "Denied").await;
    assert!(!reader.may_list(Resource::SECRETS, "apps").await);
    assert!(plane.api.get(&Resource::SECRETS.object("default", "reader.kubeconfig")).await.unwrap().is_none());

    // A grant is revoked when its cluster's label no longer matches the policy, even while the request's plane is
    // frozen. Granting the request again does not make the old token work again.
    let first = tenant.granted("remote").await;
    let frozen = berth.pid("tenant-apiserver").await;
    signal(frozen, Signal::STOP);
    until("its watcher has given it up", async || berth.endpoint("watcher-tenant", "/readyz").await.contains(" 503 "))
        .await;
    let label =
        async |stage: &str| plane.patch(Kind::Cluster, "prod", json!({"metadata": {"labels": {"stage": stage}}})).await;
    label("other").await;
    until("it is revoked", async || !first.may_list(Resource::CONFIG_MAPS, "").await).await;
    signal(frozen, Signal::CONT);
    tenant.phase(Kind::AccessRequest, "remote", "Denied").await;
    label("prod").await;
    let second = tenant.granted("remote").await;
    assert!(second.may_list(Resource::CONFIG_MAPS, "").await && !first.may_list(Resource::CONFIG_MAPS, "").await);

    edit(json!({"maxTTL": "1s"})).await;
    tenant.gone(Kind::AccessRequest, "remote").await;
    assert!(!second.may_list(Resource::CONFIG_MAPS, "").await);

    let own = berth.request("own --purpose quick").await;
    plane.apply(object(Kind::AccessPolicy, "strict", json!({"replacesDefault": true}))).await;
    assert_says(message(&plane.phase(Kind::AccessRequest, "own", "Denied").await), "replaces the default policy");
    assert!(!own.may_list(Resource::NAMESPACES, "").await);
}

#[tokio::test]
async fn approvals_are_bound_to_the_exact_request_and_to_who_gave_them() {
    let (berth, plane) = with_prod("").await;
    for user in ["ada", "bob", "eve"] {
        berth.ok(&format!("user add {user} --namespace team")).await;
    }
    let subjects = json!([{"kind": "Group", "name": "system:authenticated"}]);
    plane.apply(json!({"apiVersion": RBAC_V1, "kind": "ClusterRoleBinding", "metadata": {"name": "all"}, "roleRef": {"kind": "ClusterRole", "name": "berth:approver"}, "subjects": subjects})).await;
    let names = |users: &[&str]| users.iter().map(|user| format!("berth:bus:{user}")).collect::<Vec<_>>();
    let policy = json!({"users": names(&["ada"]), "approvers": names(&["ada", "bob", "admin"]), "approvals": 2, "roleRefs": [{"kind": "ClusterRole", "name": "*"}]});
    plane.apply(object(Kind::AccessPolicy, "prod", policy)).await;
    let by = |user: &str, command: &str| {
        let mut command = berth.command(command);
        command.arg("--dir").arg(berth.folder.join("users").join(user));
        command
    };
    let publish = |user: &str, object: Value| {
        berth.file("object.json", object.to_string());
        by(user, "publish -f object.json")
    };
    let as_ada = |token| annotated(on_prod("team/debug", token), "berth.dev/requester", "berth:bus:ada");

    succeeds(&mut publish("ada", on_prod("team/nameless", viewing()))).await;
    plane.await_message(Kind::AccessRequest, "team/nameless", "without the annotation berth.dev/requester").await;
    assert_says(
        fails(&mut publish("eve", as_ada(viewing()))).await,
        "must be your own user name, which is berth:bus:eve",
    );
    succeeds(&mut publish("ada", as_ada(viewing()))).await;
    let waiting = plane.await_message(Kind::AccessRequest, "team/debug", "0 of the 2 approvals").await;
    let (uid, digest) = (&waiting["metadata"]["uid"], message(&waiting).rsplit(' ').next().unwrap());
    let eve = Plane::of(&berth.read("users/eve/kubeconfig")).await;
    let widened = eve.api.merge(&Plane::path(Kind::AccessRequest, "team/debug"), &json!({"spec": {"ttl": "9h"}})).await;
    assert_says(widened.unwrap_err().to_string(), "it belongs to berth:bus:ada");

    // None of these approvals counts: Ada's own under either of her identities, one in another user's name, one by a
    // user who is not an approver, and a second one by the same approver.
    assert_says(fails(&mut by("ada", "access approve debug")).await, "your own request");
    let approval = |name: &str, approver: &str| {
        let request = json!({"plane": "platform", "namespace": "team", "name": "debug", "uid": uid});
        object(
            Kind::AccessApproval,
            name,
            json!({"request": request, "digest": digest, "approver": approver, "decision": "Approve"}),
        )
    };
    Plane::of(&berth.read("users/ada/kubeconfig"))
        .await
        .apply(approval("own", "system:serviceaccount:berth-system:berth-user-ada"))
        .await;
    assert_says(
        fails(&mut publish("eve", approval("forged", "berth:bus:bob"))).await,
        "spec.approver must be your own",
    );
    assert_says(fails(&mut by("eve", "access approve debug")).await, "eve is not among the approvers");
    succeeds(&mut by("bob", &format!("access approve debug --digest {digest}"))).await;
    succeeds(&mut publish("bob", approval("again", "berth:bus:bob"))).await;
    let count = |all: &[Value], phase: &str| all.iter().filter(|approval| approval["status"]["phase"] == phase).count();
    plane.wait_all(Kind::AccessApproval, |all| count(all, "Recorded") == 2 && count(all, "NotCounted") == 2).await;
    plane.await_message(Kind::AccessRequest, "team/debug", "1 of the 2 approvals").await;
    berth.ok("access approve debug --namespace team").await;
    let granted = plane.granted("team/debug").await;
    assert_says(berth.ok("access list --cluster prod").await, " ada ");

    succeeds(&mut publish("ada", as_ada(json!({"roleRefs": [{"kind": "ClusterRole", "name": "cluster-admin"}]}))))
        .await;
    plane.await_message(Kind::AccessRequest, "team/debug", "0 of the 2 approvals").await;
    plane.wait_all(Kind::Access, <[Value]>::is_empty).await;
    assert!(!granted.may_list(Resource::CONFIG_MAPS, "").await);
    assert_says(fails(&mut by("bob", &format!("access approve debug --digest {digest}"))).await, "has changed");
    succeeds(&mut by("bob", "access deny debug --reason too-much")).await;
    assert_says(
        message(&plane.phase(Kind::AccessRequest, "team/debug", "Denied").await),
        "denied by berth:bus:bob: too-much",
    );

    plane.delete(Kind::AccessRequest, "team/debug").await;
    plane.wait_all(Kind::AccessApproval, <[Value]>::is_empty).await;
    let log = berth.ok("audit --cluster default/prod --namespace team --since 1h").await;
    for words in [
        "approved by berth:bus:bob",
        "the AccessPolicy prod allows it, approved by",
        "a token that ends",
        "the cluster has confirmed the revocation",
        "too-much",
        " ada ",
    ] {
        assert_says(&log, words);
    }
    for filter in ["--namespace other", "--cluster other", "--until 1h", "--since 2999-01-01T00:00:00Z"] {
        assert_eq!(berth.ok(&format!("audit -o json {filter}")).await, "", "{filter}");
    }
    assert_says(fails(&mut by("eve", "audit")).await, "only the bus user admin may");
}

#[tokio::test]
async fn an_operator_revokes_by_request_namespace_or_cluster_and_is_told_what_is_pending() {
    let (berth, plane) = with_prod("").await;
    plane.apply_all([core("Namespace", "team"), object(Kind::AccessPolicy, "open", viewing())]).await;
    let names = ["a", "team/b", "c"];
    plane.apply_all(names.map(|name| on_prod(name, viewing()))).await;
    let (grants, other) = (
        futures::future::join_all(names.map(|name| plane.granted(name))).await,
        berth.request("other --purpose quick").await,
    );
    let working =
        async || futures::future::join_all(grants.iter().map(|grant| grant.may_list(Resource::CONFIG_MAPS, ""))).await;
    let listed = async |flags: &str| {
        serde_json::from_str::<Value>(&berth.ok(&format!("access list -o json {flags}")).await).unwrap()["items"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!([listed("").await, listed("--cluster prod").await, listed("--namespace team").await], [4, 3, 1]);

    assert_says(berth.refuses("access revoke").await, "say what to revoke");
    assert_says(berth.refuses("access revoke --cluster prd").await, "no Cluster named prd");
    berth.ok("access revoke a").await;
    assert_eq!(working().await, [false, true, true]);
    berth.ok("access revoke --namespace team").await;
    assert_eq!(working().await, [false, false, true]);
    berth.kill("provider-1").await;
    assert_says(berth.refuses("access revoke --cluster prod --timeout 1s").await, "1 of 1 revocations are pending");
    berth.ok("up").await;
    plane.wait_all(Kind::AccessRequest, |all| all.len() == 1).await;
    assert!(working().await == [false; 3] && other.may_list(Resource::NAMESPACES, "").await);
}
