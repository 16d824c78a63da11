//! Tests which requests may get an Exclusive cluster with nodes.

use berth_model::{DnsLabel, Key, Kind, kinds::*, well_known};
use serde_json::{Value, json};

use super::{Bench, purpose};

fn user(name: &str) -> Value {
    json!({"kind": "User", "name": name})
}

fn team(name: &str) -> Value {
    user(&format!("berth:bus:{name}"))
}

fn config_key() -> Key {
    Key::platform(Kind::ProviderConfig, "", "c").unwrap()
}

impl Bench {
    /// A fixture with the purpose `p`, whose profile has one node. No worker has written the ClusterProfile.
    fn with_nodes(purpose: Value) -> Self {
        let mut bench = Self::new(json!({"purposeMappings": {"p": purpose}}));
        bench.planes.mark_synced(&DnsLabel::fixed("east"));
        bench.planes.create(
            &config_key(),
            &json!({"spec": {"docker": {}, "profiles": [{"name": "p", "parameters": {"nodes": 1}}]}}),
        );
        bench
    }

    fn bind(&mut self, namespace: &str, subjects: Value) -> Key {
        let key = MemberBindingSpec::key(namespace, "any:name").unwrap();
        self.planes.create(&key, &json!({"subjects": subjects}));
        key
    }

    fn ask(&mut self, plane: &'static str, namespace: &str, name: &str) -> Key {
        let key = Key::new(&DnsLabel::fixed(plane), Kind::ClusterRequest, namespace, name).unwrap();
        self.planes.create(&key, &json!({"spec": {"purpose": "p"}}));
        self.settle();
        key
    }

    fn open_to(&mut self, teams: Value) {
        self.planes.patch(&SchedulerConfigSpec::key(), &json!({"spec": {"purposeMappings": {"p": {"teams": teams}}}}));
        self.settle();
    }

    fn status(&self, request: &Key) -> &berth_model::Status<ClusterRequestStatus> {
        &self.planes.get::<ClusterRequestSpec>(request).unwrap().status
    }

    fn holders(&self) -> usize {
        self.clusters().iter().map(|cluster| cluster.tenants().count()).sum()
    }
}

#[test]
fn a_request_is_refused_until_everyone_in_its_namespace_is_listed_and_the_refusal_names_the_entry() {
    let account = |namespace, name| json!({"kind": "ServiceAccount", "namespace": namespace, "name": name});
    for (plane, subjects, entries) in [
        ("platform", json!([]), &[][..]),
        ("platform", json!([team("admin"), user(well_known::ADMIN_USER)]), &[]),
        ("platform", json!([team("payments"), account("berth-system", "berth-user-payments")]), &["payments"]),
        ("platform", json!([team("payments"), team("search")]), &["payments", "search"]),
        ("platform", json!([team("payments"), user("alice")]), &["payments", "platform/ns"]),
        ("platform", json!([{"kind": "Group", "name": "berth:bus:admin"}]), &["platform/ns"]),
        ("platform", json!([account("ns", "berth-user-admin")]), &["platform/ns"]),
        ("east", json!([]), &["east/ns"]),
    ] {
        let mut bench = Bench::with_nodes(purpose("Exclusive", json!({"warm": 1})));
        bench.bind("ns", subjects.clone());
        // Entries that merely look like the right ones.
        let mut teams = vec!["ns", "alice", "west/ns", "platform/payments"];
        bench.open_to(json!(teams));
        let request = bench.ask(plane, "ns", "r");
        for entry in entries {
            assert_eq!((bench.status(&request).reason(), bench.holders()), ("TeamNotAllowed", 0), "{subjects}");
            let message = bench.status(&request).message();
            assert!(message.contains(&format!("adding {entry} to spec.purposeMappings.p.teams")), "{message}");
            teams.push(entry);
            bench.open_to(json!(teams));
        }
        assert!(bench.cluster_of(&request).is_some(), "{subjects}");
    }
}

#[test]
fn the_refusal_names_the_cluster_purpose_if_that_is_where_the_teams_are_listed() {
    let mut bench = Bench::with_nodes(purpose("Exclusive", json!({})));
    let published = Key::platform(Kind::ClusterPurpose, "", "p").unwrap();
    bench.planes.patch(&SchedulerConfigSpec::key(), &json!({"spec": {"purposeMappings": {"p": null}}}));
    bench.planes.create(&published, &json!({"spec": purpose("Exclusive", json!({}))}));
    bench.bind("ns", json!([team("payments")]));
    let request = bench.ask("platform", "ns", "r");
    let message = bench.status(&request).message();
    assert!(
        message.contains("edit clusterpurpose p` in the platform plane, by adding payments to spec.teams"),
        "{message}"
    );

    bench.planes.patch(&published, &json!({"spec": {"teams": ["payments"]}}));
    bench.settle();
    assert!(bench.cluster_of(&request).is_some());
}

#[test]
fn only_an_exclusive_docker_profile_with_nodes_is_restricted() {
    let exec = || json!({"docker": null, "exec": {"program": "kind"}});
    for (tenancy, mut config, listed, written, is_granted) in [
        ("Exclusive", json!({}), json!({"nodes": 1}), Some(json!({"nodes": 1})), false),
        ("Exclusive", json!({}), json!({"nodes": "3"}), None, false),
        ("Exclusive", json!({}), json!({"nodes": 1}), Some(json!({})), false),
        ("Exclusive", json!({}), json!({}), Some(json!({"nodes": 1})), false),
        ("Exclusive", json!({}), json!({"nodes": 0}), Some(json!({})), true),
        ("Exclusive", exec(), json!({"nodes": 3}), Some(json!({"nodes": 3})), true),
        ("Exclusive", exec(), json!({"nodes": 3}), None, true),
        ("Shared", json!({}), json!({"nodes": 1}), Some(json!({"nodes": 1})), true),
    ] {
        let mut bench = Bench::with_nodes(purpose(tenancy, json!({})));
        config["profiles"] = json!([{"name": "p", "parameters": listed}]);
        bench.planes.patch(&config_key(), &json!({"spec": config}));
        if let Some(written) = &written {
            let spec =
                json!({"providerRef": {"name": "g"}, "providerConfigRef": {"name": "c"}, "supportedVersions": []});
            let profile =
                json!({"metadata": {"annotations": {well_known::PARAMETERS: written.to_string()}}, "spec": spec});
            bench.planes.create(&Key::platform(Kind::ClusterProfile, "", "p").unwrap(), &profile);
        }
        bench.bind("ns", json!([team("payments")]));
        let request = bench.ask("platform", "ns", "r");
        assert_eq!(bench.cluster_of(&request).is_some(), is_granted, "{tenancy} {config} {written:?}");
    }
}

#[test]
fn a_warm_cluster_that_kept_its_nodes_is_not_given_to_a_team() {
    let mut bench = Bench::with_nodes(purpose("Exclusive", json!({"warm": 1})));
    bench.bind("ns", json!([team("payments")]));
    bench.settle();
    let (warm, nodes) = (bench.clusters()[0].key.clone(), json!({"nodes": {"count": 1, "simulated": false}}));
    bench.planes.patch(&warm, &json!({"metadata": {"annotations": {well_known::WORKER: "w"}}, "status": {"observedGeneration": 1, "phase": "Ready", "providerStatus": nodes}}));
    bench.planes.patch(&config_key(), &json!({"spec": {"profiles": [{"name": "p"}]}}));
    let (teams, admins) = (bench.ask("platform", "ns", "r"), bench.ask("platform", "default", "r"));
    assert_ne!(bench.cluster_of(&teams).unwrap(), warm);
    assert_eq!(bench.cluster_of(&admins).unwrap(), warm);
}

#[test]
fn a_forged_status_neither_binds_nor_makes_a_cluster_with_nodes() {
    let mut bench = Bench::with_nodes(purpose("Exclusive", json!({"warm": 1})));
    bench.bind("ns", json!([team("payments")]));
    bench.settle();
    let warm = Ref::from(&bench.clusters()[0].key);
    let absent = Ref { namespace: "ns".into(), name: "absent".into() };
    let own_name = format!("p-{}", berth_model::names::hash(&["east", "ns", "c"]));
    let own = Ref { namespace: "berth-plane-east".into(), name: own_name };
    for (plane, name, cluster, says) in [
        ("platform", "a", warm, "does not belong to it"),
        ("platform", "b", absent, "adding payments"),
        ("east", "c", own, "adding east/ns"),
    ] {
        let request = bench.ask(plane, "ns", name);
        bench.planes.patch(&request, &json!({"status": {"phase": "Granted", "cluster": cluster}}));
        bench.settle();
        assert!(bench.status(&request).message().contains(says), "{:?}", bench.status(&request));
        assert_eq!(bench.holders(), 0);
    }
}

#[test]
fn removing_a_team_does_not_grant_what_it_was_refused() {
    let mut bench = Bench::with_nodes(purpose("Exclusive", json!({})));
    let binding = bench.bind("ns", json!([team("payments")]));
    let left_behind = bench.ask("platform", "ns", "old");
    bench.planes.delete(&binding);
    let admins = bench.ask("platform", "ns", "new");
    assert_eq!(bench.status(&left_behind).reason(), "TeamNotAllowed");
    assert!(bench.cluster_of(&left_behind).is_none() && bench.cluster_of(&admins).is_some());
}

#[test]
fn a_refused_request_takes_no_place_in_the_queue() {
    let mut bench = Bench::with_nodes(purpose("Exclusive", json!({"maxClusters": 1})));
    bench.ask("platform", "default", "first");
    bench.ask("east", "ns", "refused");
    let waiting = bench.ask("platform", "zone", "waiting");
    bench.pass(3);
    assert_eq!(bench.status(&waiting).detail.queue_position, Some(1));
}

#[test]
fn teams_that_could_have_no_effect_make_the_configuration_invalid() {
    for (tenancy, entry) in [("Shared", "payments"), ("Exclusive", "*"), ("Exclusive", "a/b/c"), ("Exclusive", "east/")]
    {
        let mut bench = Bench::with_nodes(purpose(tenancy, json!({"teams": [entry]})));
        bench.settle();
        let status = &bench.planes.get::<SchedulerConfigSpec>(&SchedulerConfigSpec::key()).unwrap().status;
        assert!(status.message().starts_with("purposeMappings.p.teams: "), "{entry}: {}", status.message());
    }
}
