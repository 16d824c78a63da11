//! What `berth diff` predicts is what publishing then does.

use std::collections::BTreeMap;

use berth_tests::*;

use super::{items, json_of};

/// The platform plane's objects, by kind and name, read from its API server.
type Snapshot = BTreeMap<(Kind, String), Value>;

/// One line for each effect, of the form `verb kind name on cluster`, sorted.
type Outcome = Vec<String>;

async fn snapshot(plane: &Plane) -> Snapshot {
    let mut all = Snapshot::new();
    for kind in Kind::stored_in(&berth_model::DnsLabel::platform()).iter().filter(|kind| **kind != Kind::RoleBinding) {
        let objects = plane.list(*kind).await.into_iter();
        let objects =
            objects.filter(|it| *kind != Kind::Namespace || !it["metadata"]["labels"]["kiosk.sh/account"].is_null());
        all.extend(objects.map(|object| ((*kind, name_of(&object["metadata"])), object)));
    }
    all
}

fn is_ready(object: &Value) -> bool {
    object["status"].get("conditions").is_none_or(|_| readiness(object)["status"] == "True")
}

/// The effects of publishing, worked out from the plane's objects before and after it. `own` has the kind and name of
/// each object in the published file.
fn observed(before: &Snapshot, after: &Snapshot, own: &[(String, String)]) -> Outcome {
    let mut outcome = Vec::new();
    for key @ (kind, name) in before.keys().chain(after.keys().filter(|key| !before.contains_key(key))) {
        let (old, new) = (before.get(key), after.get(key));
        let last = new.or(old).unwrap();
        let (spec, name) = (&last["spec"], name.rsplit('/').next().unwrap());
        let qualified = |cluster: &str| format!("{}/{cluster}", text(&last["metadata"]["namespace"]));
        let mut add = |verb: &str, kind: &str, name: &str, cluster: &str| {
            {
                // A mandatory instance's name ends in a hash that depends on its new space's uid, which no preview can
                // know.
                let has_random_name = kind == "TemplateInstance" && old.is_none();
                let name = if has_random_name { format!("{}*", &name[..name.len() - 8]) } else { name.into() };
                outcome.push(format!("{verb} {kind} {name} on {cluster}"))
            }
        };
        let became =
            |phase: &str| [old, new].map(|it| it.is_some_and(|it| it["status"]["phase"] == phase)) == [false, true];
        let lifecycle_verb = |end| if old.is_none() { Some("created") } else { new.is_none().then_some(end) };
        match kind {
            Kind::Cluster => {
                let pool = annotation(last, "berth.dev/pool");
                let name = if old.is_none() && !pool.is_empty() { format!("{pool}-*") } else { name.into() };
                lifecycle_verb("destroyed").into_iter().for_each(|verb| add(verb, "Cluster", &name, &qualified(&name)));
            }
            Kind::ClusterRequest if became("Granted") || new.is_none() => {
                add(
                    if new.is_none() { "released" } else { "placed" },
                    "ClusterRequest",
                    name,
                    &name_of(&last["status"]["cluster"]),
                );
            }
            Kind::AccessRequest if became("Granted") || became("Denied") => {
                let verb = text(&last["status"]["phase"]).to_lowercase();
                add(&verb, "AccessRequest", name, &name_of(&spec["clusterRef"]));
            }
            Kind::Access if spec["token"].is_null() => {
                let namespace = if old.is_none() {
                    format!("{}-*", text(&spec["request"]["name"]))
                } else {
                    text(&spec["homeNamespace"]).into()
                };
                lifecycle_verb("destroyed")
                    .into_iter()
                    .for_each(|verb| add(verb, "Namespace", &namespace, &qualified(text(&spec["cluster"]))));
            }
            Kind::Access if new.is_none() => {
                add("revoked", "AccessRequest", text(&spec["request"]["name"]), &qualified(text(&spec["cluster"])))
            }
            Kind::Delivery if new.is_none() || old.is_none_or(|old| old["spec"]["revision"] != spec["revision"]) => {
                let (source, verb) = (&spec["source"], if new.is_none() { "withdrawn" } else { "delivered" });
                let key = (Kind::Cluster, qualified(text(&spec["cluster"])));
                let pool = after
                    .get(&key)
                    .filter(|_| !before.contains_key(&key))
                    .map_or("", |it| annotation(it, "berth.dev/pool"));
                let cluster = if pool.is_empty() { key.1 } else { qualified(&format!("{pool}-*")) };
                add(verb, &text(&source["kind"]).replace("Namespace", "Space"), text(&source["name"]), &cluster);
            }
            Kind::Namespace => {
                lifecycle_verb("destroyed")
                    .into_iter()
                    .for_each(|verb| add(verb, "Space", name, annotation(last, "berth.dev/cluster")));
            }
            Kind::ClusterProfile | Kind::TemplateInstance if !own.contains(&(kind.name().into(), name.into())) => {
                let space = (Kind::Namespace, format!("/{}", text(&last["metadata"]["namespace"])));
                let cluster =
                    after.get(&space).or(before.get(&space)).map_or("", |it| annotation(it, "berth.dev/cluster"));
                lifecycle_verb("deleted").into_iter().for_each(|verb| add(verb, kind.name(), name, cluster));
            }
            _ => {}
        }
    }
    outcome.sort();
    outcome
}

struct Bench {
    berth: Berth,
    plane: Plane,
    /// The plane's objects after the last step. An effect that comes late then shows up as a mismatch in the next step.
    state: Snapshot,
    /// The names of the objects that a preview has reported as waiting or stuck.
    waiting: Vec<String>,
}

impl Bench {
    /// Runs `berth diff` and `berth publish`, and waits until the plane has settled exactly as the diff predicted.
    async fn publish(&mut self, arguments: &str) -> Outcome {
        let preview = json_of(&self.berth, &format!("diff {arguments}")).await;
        let identities = |all: &Snapshot| -> Vec<Value> {
            all.values().map(|it| json!([it["metadata"]["uid"], it["metadata"]["generation"], it["spec"]])).collect()
        };
        assert_eq!(
            identities(&snapshot(&self.plane).await),
            identities(&self.state),
            "diff {arguments} changed something"
        );
        let (waiting, done): (Vec<&Value>, Vec<_>) =
            items(&preview["effects"]).iter().partition(|effect| ["waiting", "stuck"].contains(&text(&effect["verb"])));
        let line = |effect: &Value| {
            let (verb, object) = (text(&effect["verb"]), &effect["object"]);
            format!("{verb} {} {} on {}", text(&object["kind"]), text(&object["name"]), text(&effect["cluster"]))
        };
        let mut predicted: Outcome = done.into_iter().map(line).collect();
        predicted.sort();
        self.waiting.extend(waiting.iter().map(|effect| text(&effect["object"]["name"]).to_owned()));

        let report = json_of(&self.berth, &format!("publish {arguments}")).await;
        let mut own = Vec::new();
        assert_eq!(items(&report["objects"]).len(), items(&preview["changes"]).len());
        for (result, change) in items(&report["objects"]).iter().zip(items(&preview["changes"])) {
            let expected = match text(&change["action"]) {
                "create" => "created",
                "delete" => "deleted",
                "unchanged" if arguments.contains("--delete") => "already gone",
                _ => "applied",
            };
            assert_eq!((&result["name"], text(&result["message"])), (&change["name"], expected), "{arguments}");
            own.push((text(&change["kind"]).to_owned(), text(&change["name"]).to_owned()));
        }
        self.state = eventually(&format!("publish {arguments} has done {predicted:#?}"), async || {
            let now = snapshot(&self.plane).await;
            let is_at_rest = |((kind, _), object): &(&(Kind, String), &Value)| {
                let (metadata, status) = (&object["metadata"], &object["status"]);
                let is_done = match kind {
                    Kind::ClusterProfile | Kind::Template => true,
                    Kind::Namespace => annotation(object, "berth.dev/status").contains(r#""phase":"Ready""#),
                    _ => {
                        status["observedGeneration"] == metadata["generation"]
                            && (is_ready(object) || status["phase"] == "Denied")
                    }
                };
                is_done && metadata["deletionTimestamp"].is_null()
                    || self.waiting.iter().any(|name| metadata["name"] == **name)
            };
            let (busy, outcome) = (now.iter().find(|object| !is_at_rest(object)), observed(&self.state, &now, &own));
            if busy.is_none() && outcome == predicted {
                Ok(now)
            } else {
                Err((busy.map(|(key, _)| key.clone()), outcome))
            }
        })
        .await;
        for object in waiting.iter().map(|effect| &effect["object"]) {
            let explained = format!("explain {}/{}", text(&object["kind"]), text(&object["name"]));
            assert!(!json_of(&self.berth, &explained).await["cause"].is_null(), "{object} should wait");
        }
        self.catch_up().await;
        predicted
    }

    /// Waits until the bus, from which the next preview starts, has what the plane has.
    async fn catch_up(&self) {
        until("the bus has caught up", async || {
            let versions = |objects: Vec<&Value>| {
                let mut all: Vec<String> =
                    objects.iter().map(|it| it["metadata"]["resourceVersion"].to_string()).collect();
                all.sort();
                all
            };
            let on_bus = json_of(&self.berth, "get all --plane platform").await;
            versions(items(&on_bus["items"]).iter().collect())
                == versions(snapshot(&self.plane).await.values().collect())
        })
        .await;
    }
}

#[tokio::test]
async fn for_each_example_the_preview_is_what_publishing_does() {
    let (berth, plane) = Berth::up("").await;
    // Only the Shared cluster, which gets the spaces, has to be a control plane of its own.
    plane.phase(Kind::ProviderConfig, "local", "Ready").await;
    plane.delete(Kind::ProviderConfig, "local").await;
    plane.gone(Kind::ProviderConfig, "local").await;
    plane.apply(object(Kind::ProviderConfig, "real", json!({"local": {}, "profiles": [{"name": "real"}]}))).await;
    let _driver = StandIn::install(&berth, &plane, "local").await;
    plane.purposes(json!({"shared": {"template": {"spec": {"profile": "real"}}}})).await;
    plane.all_in(Kind::ProviderConfig, 3, "Ready").await;
    let mut bench = Bench { state: snapshot(&plane).await, berth, plane, waiting: vec![] };
    bench.catch_up().await;
    // These are for a cluster, a pipeline or a program, and not for a plane.
    let (mut examples, others) =
        (Vec::new(), ["apps", "ci", "login", "operator", "python"].map(|folder| root().join("examples").join(folder)));
    for file in walk(&root().join("examples"))
        .iter()
        .filter(|file| file.is_file() && !others.iter().any(|folder| file.starts_with(folder)))
    {
        let name = file.strip_prefix(root()).unwrap().to_str().unwrap().to_owned();
        bench.berth.file(&name, std::fs::read(file).unwrap());
        examples.push(name);
    }
    // An example in a subfolder may depend on those in the folders above it, so publish those first.
    examples.sort_by_key(|name| (name.matches('/').count(), name.clone()));
    let mut verbs = std::collections::BTreeSet::new();
    let mut note =
        |outcome: Outcome| verbs.extend(outcome.iter().map(|line| line.split(' ').next().unwrap().to_owned()));
    for example in &examples {
        note(bench.publish(&format!("-f {example}")).await);
    }
    assert_eq!(bench.publish("-f examples/quickstart.yaml").await, [""; 0]);

    // The apply drops the purpose that was published before, and its pool goes with it.
    let other = json!({"purposeMappings": {"other": purpose("local", "Exclusive", json!({}))}});
    bench.berth.file("other.json", object(Kind::SchedulerConfig, "default", other).to_string());
    assert_says(bench.berth.ok("diff -f other.json").await, "- spec.purposeMappings.ci.warm: 2");
    assert!(bench.publish("-f other.json").await.iter().any(|line| line.starts_with("destroyed Cluster ci-")));

    let policy = json!({"replacesDefault": true, "clusters": {"matchLabels": {"berth.dev/spaces": "true"}}, "namespaces": ["default"]});
    bench.berth.file("strict.json", object(Kind::AccessPolicy, "strict", policy).to_string());
    note(bench.publish("-f strict.json").await);
    note(bench.publish("-f strict.json --delete").await);
    refusals_and_secrets(&bench.berth).await;

    // The aggregated API stores these two kinds as other kinds: an Account of `config.kiosk.sh`, and a Namespace.
    let viewed = |kind: &str, name: &str, spec: Value| json!({"apiVersion": "tenancy.kiosk.sh/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let account = viewed("Account", "research", json!({"space": {"limit": 1}}));
    bench.berth.file("account.json", account.to_string());
    bench.berth.file("spaces.json", viewed("Space", "lab", json!({"account": "research"})).to_string());
    note(bench.publish("-f account.json").await);
    note(bench.publish("-f spaces.json").await);
    bench.berth.file("more.json", viewed("Space", "more", json!({"account": "research"})).to_string());
    for command in ["diff", "publish"] {
        assert_says(bench.berth.refuses(&format!("{command} -f more.json")).await, "space limit of 1 reached");
    }
    assert_says(bench.berth.ok("get spaces").await, "research");
    let tree = bench.berth.ok("tree account/shop").await;
    for branch in ["AccountQuota shop", "Space web", "TemplateInstance web/default-limits-", "Cluster clusters/shared-"]
    {
        assert_says(&tree, &format!("─ {branch}"));
    }
    note(bench.publish("-f spaces.json --delete").await);

    // These hold the SchedulerConfig, which has to stay.
    let has_purposes = |example: &str| example.ends_with("warm-pool.yaml") || example.ends_with("simulated-nodes.yaml");
    for example in examples.iter().rev().filter(|example| !has_purposes(example)) {
        note(bench.publish(&format!("-f {example} --delete")).await);
    }
    for verb in ["created", "placed", "granted", "denied", "revoked", "released", "destroyed", "delivered", "withdrawn"]
    {
        assert!(verbs.contains(verb), "nothing was {verb}: {verbs:?}");
    }
}

#[tokio::test]
async fn a_downgrade_is_previewed_as_the_real_worker_refuses_it() {
    let (berth, plane) = Berth::up("").await;
    let _driver = StandIn::install(&berth, &plane, "quick").await;
    let mut cluster = object(Kind::Cluster, "default/kept", json!({"profile": "quick", "tenancy": "Shared"}));
    berth.file("cluster.json", cluster.to_string());
    berth.ok("publish -f cluster.json").await;
    // The preview starts from the bus, which may be behind the plane.
    until("the bus shows the cluster as Ready", async || {
        let listed = json_of(&berth, "get clusters").await;
        items(&listed["items"]).iter().any(|it| it["metadata"]["name"] == "kept" && it["status"]["phase"] == "Ready")
    })
    .await;

    cluster["spec"]["kubernetes"] = json!({"version": "1.20"});
    berth.file("cluster.json", cluster.to_string());
    let preview = json_of(&berth, "diff -f cluster.json").await;
    berth.ok("publish -f cluster.json").await;
    let refused = plane.await_message(Kind::Cluster, "default/kept", "a downgrade to 1.20 is not possible").await;
    let effects = items(&preview["effects"]).iter().map(|effect| (text(&effect["verb"]), text(&effect["detail"])));
    assert_eq!(effects.collect::<Vec<_>>(), [("stuck", message(&refused))]);
}

async fn refusals_and_secrets(berth: &Berth) {
    let mut misspelt = request("b", "dev");
    misspelt["spec"]["purpse"] = json!("dev");
    berth.file("bad.json", json!([request("quickstart", "shared"), misspelt, request("nowhere/c", "dev")]).to_string());
    let printed = berth.refuses("diff -f bad.json").await;
    for words in ["spec is immutable", "purpse", "\"nowhere\" not found", "3 of 3 objects would be refused"] {
        assert_says(&printed, words);
    }
    berth.file("broken.yaml", "kind: [");
    assert_says(berth.refuses("diff -f broken.yaml").await, "broken.yaml");

    let mut secret = core("Secret", "pull");
    (secret["metadata"]["namespace"], secret["data"]) = (json!("new"), json!({"password": "aHVudGVyMg=="}));
    berth.file("new.json", json!([core("Namespace", "new"), secret, request("new/d", "dev")]).to_string());
    let printed = berth.ok("diff -f new.json").await;
    assert!(printed.contains("data.password: \"(hidden)\"") && !printed.contains("aHVudGVyMg"), "{printed}");
    assert_says(printed, "placed      ClusterRequest new/d");
}
