//! Berth computes whether a policy's RBAC rules cover a request's. The API server's authorizer must agree with the
//! result.

use std::collections::BTreeSet;

use berth_model::{coverage, kinds::Rule};
use berth_tests::*;
use futures::{StreamExt, stream};

const RBAC_V1: &str = "rbac.authorization.k8s.io/v1";

fn random_rules(rng: &mut fastrand::Rng) -> Vec<Rule> {
    let rule = |rng: &mut fastrand::Rng| {
        let is_path = rng.u8(..5) == 0;
        let mut some =
            |words: &[&str]| (0..rng.usize(1..3)).map(|_| rng.choice(words).unwrap().to_string()).collect::<Vec<_>>();
        let verbs = some(&["get", "list", "*", "*"]);
        if is_path {
            return Rule { verbs, non_resource_urls: some(&["/a", "/a/b", "/a/*", "/a*", "*"]), ..Rule::default() };
        }
        let (api_groups, resources, names) = (
            some(&["", "apps", "*", "*"]),
            some(&["pods", "pods/log", "*/log", "pods/*", "*", "*"]),
            some(&["x", "*"]),
        );
        Rule {
            verbs,
            api_groups,
            resources,
            resource_names: if rng.u8(..3) == 0 { names } else { vec![] },
            ..Rule::default()
        }
    };
    (0..rng.usize(1..3)).map(|_| rule(rng)).collect()
}

#[tokio::test]
async fn our_rule_coverage_agrees_with_the_api_servers_authorizer() {
    let (_berth, plane) = Berth::shared("--workers 0").await;
    let mut rng = fastrand::Rng::with_seed(7);
    let sets: Vec<Vec<Rule>> = (0..40).map(|_| random_rules(&mut rng)).collect();
    // The actions to review use every value that occurs in the rules, and also `other`, which only a wildcard can
    // allow.
    let mut actions = Vec::new();
    for verb in ["get", "list", "other"] {
        actions.extend(
            ["/a", "/a/b", "/a/other", "/aother", "/other"]
                .map(|path| json!({"nonResourceAttributes": {"verb": verb, "path": path}})),
        );
        for group in ["", "apps", "other"] {
            for (resource, subresource) in
                [("pods", ""), ("pods", "log"), ("pods", "*"), ("other", "log"), ("other", "")]
            {
                actions.extend(["x", "*", "other"].map(|name| json!({"resourceAttributes": {"verb": verb, "group": group, "resource": resource, "subresource": subresource, "name": name}})));
            }
        }
    }
    let review = async |user: usize, action: &Value| {
        let mut spec = action.clone();
        spec["user"] = json!(format!("user-{user}"));
        plane
            .api
            .create(
                &berth_kube::Path::fixed("/apis/authorization.k8s.io/v1/subjectaccessreviews"),
                &json!({"spec": spec}),
            )
            .await
            .unwrap()["status"]["allowed"]
            == true
    };
    // The last role is a sentinel: once it is in force, so are those before it.
    let everything = vec![Rule { verbs: vec!["*".into()], non_resource_urls: vec!["*".into()], ..Rule::default() }];
    for (user, rules) in sets.iter().chain([&everything]).enumerate() {
        let name = format!("user-{user}");
        plane
            .apply(json!({"apiVersion": RBAC_V1, "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules}))
            .await;
        let (role, subjects) = (json!({"kind": "ClusterRole", "name": name}), json!([{"kind": "User", "name": name}]));
        plane.apply(json!({"apiVersion": RBAC_V1, "kind": "ClusterRoleBinding", "metadata": {"name": name}, "roleRef": role, "subjects": subjects})).await;
    }
    until("the authorizer has them all", async || review(sets.len(), &actions[0]).await).await;
    let mut allowed: Vec<BTreeSet<usize>> = Vec::new();
    for user in 0..sets.len() {
        let answers: Vec<bool> = stream::iter(&actions).map(|action| review(user, action)).buffered(8).collect().await;
        allowed.push((0..actions.len()).filter(|action| answers[*action]).collect());
    }

    let mut covered = 0;
    for (owner, asker) in (0..sets.len()).flat_map(|owner| (0..sets.len()).map(move |asker| (owner, asker))) {
        let is_covered = coverage::uncovered(&sets[asker], &sets[owner].iter().collect::<Vec<_>>()).is_none();
        assert_eq!(
            is_covered,
            allowed[asker].is_subset(&allowed[owner]),
            "asked {:?}, allowed {:?}",
            sets[asker],
            sets[owner]
        );
        covered += usize::from(is_covered && owner != asker);
    }
    assert!(covered > 100, "only {covered} pairs were covered");
}
