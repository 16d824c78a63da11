//! Listing, watching and changing many objects, across two planes.

use std::process::Stdio;

use berth_tests::*;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::{Running, golden, items, json_of};

const REQUEST: Kind = Kind::ClusterRequest;

fn labelled(mut object: Value, team: &str) -> Value {
    object["metadata"]["labels"] = json!({"team": team});
    object
}

/// `plane/name` of each listed object.
async fn listed(berth: &Berth, arguments: &str) -> Vec<String> {
    let name = |item: &Value| format!("{}/{}", annotation(item, "berth.dev/plane"), text(&item["metadata"]["name"]));
    items(&json_of(berth, &format!("get {arguments}")).await["items"]).iter().map(name).collect()
}

async fn lists(berth: &Berth, arguments: &str, expected: &[&str]) {
    eventually(&format!("get {arguments} lists {expected:?}"), async || {
        Some(listed(berth, arguments).await).filter(|found| found != expected).map_or(Ok(()), Err)
    })
    .await;
}

#[tokio::test]
async fn objects_are_read_and_changed_across_planes() {
    let (berth, plane) = Berth::up("--plane team").await;
    let (team, _driver) = (berth.plane("team").await, StandIn::install(&berth, &plane, "ci").await);
    plane.apply_all([labelled(request("a", "ci"), "red"), labelled(access("a", "a", "view"), "red")]).await;
    plane.apply(labelled(request("berth-system/b", "\u{1b}[2Jgone"), "blue")).await;
    team.apply(labelled(request("a", "ci"), "red")).await;
    plane.granted("a").await;
    team.assigned("a").await;

    getting(&berth, &plane).await;
    watching(&berth, &team).await;
    bulk(&berth, &plane, &team).await;

    berth.kill("watcher-team").await;
    let printed = berth.command("get requests").output().await.unwrap();
    assert_says(String::from_utf8_lossy(&printed.stderr), "plane team is not synced");
    assert_says(berth.refuses("label cr --all x=y --yes").await, "plane team is not synced");
    assert_says(berth.refuses("get cr/none").await, "unless a plane that is not synced has it");
}

async fn getting(berth: &Berth, plane: &Plane) {
    lists(berth, "clusterrequests", &["platform/b", "platform/a", "team/a"]).await;
    lists(berth, "cr,ar -A -l team=red", &["platform/a", "team/a", "platform/a"]).await;
    lists(berth, "ClusterRequest.clusters.openmcp.cloud -n berth-system", &["platform/b"]).await;
    lists(berth, "creq/a profile/ci --plane platform", &["platform/a", "platform/ci"]).await;
    lists(berth, "orphans", &[]).await;
    assert_eq!(berth.ok("get cr b -o name").await, "clusterrequest/b\n");
    assert_says(berth.ok("get cr b -o yaml").await, "team: blue");
    assert_says(berth.ok("get clusters -o wide").await, "provider-1");
    assert_says(berth.ok("get workers").await, "Alive");
    let table = berth.ok("get all").await;
    assert!(table.contains("[2Jgone") && !table.contains('\u{1b}'), "{table}");
    assert!(table.contains("# clusterrequests\nPLANE") && table.contains("# clusters\nPLANE"), "{table}");
    assert!(berth.ok("get clusters").await.starts_with("PLANE"));
    golden(berth, "tree", "tree clusterrequest/a --plane platform").await;
    for (arguments, cause) in [
        ("get secrets", "shows no Secrets"),
        ("get pods", "unknown kind \"pods\""),
        ("get cr/none", "there is no ClusterRequest named \"none\""),
        ("get cr -l a=b=c", "not a valid value"),
        ("get cr --plane moon", "there is no plane named moon"),
        ("explain cr/a", "clusterrequest/a -n default --plane team"),
        ("tree clusters", "not of the form KIND/NAME"),
        ("get cr --bus services/none.json", "cannot read the bus context"),
    ] {
        assert_says(berth.refuses(arguments).await, cause);
    }

    let mut secret = core("Secret", "pull");
    secret["stringData"] = json!({"password": "hunter2"});
    let spec = json!({"clusters": {"matchLabels": {"none": "such"}}, "manifests": [secret]});
    plane.apply(object(Kind::Bundle, "with-secret", spec)).await;
    lists(berth, "bundles", &["platform/with-secret"]).await;
    let printed = berth.ok("get all -o yaml").await;
    assert!(printed.contains("password") && !printed.contains("hunter2"), "{printed}");

    // Under Compose, the state folder has only these two files.
    for name in ["kubeconfig", "bus.json"] {
        berth.file(&format!("exported/{name}"), berth.read(name));
    }
    assert_says(berth.ok("get cr --dir exported").await, "team ");
    assert_says(berth.ok("get workers --dir exported").await, "known by its claims");
    assert_says(berth.ok("explain cr/b --dir exported").await, "unknown purpose");
    berth.ok("label cr/b seen=yes --yes --dir exported").await;
}

async fn watching(berth: &Berth, team: &Plane) {
    let (mut table, mut json) =
        (Running::start(berth, "get cr -w"), Running::start(berth, "get cr -w -o json -l team=new"));
    let mut events = Running::start(berth, "events --watch --plane team");
    table.line_with(&["ADDED", "team", "Granted"]).await;
    events.line_with(&["Assigned", "clusterrequest/a", "scheduler"]).await;
    team.apply(labelled(request("c", "nothing"), "new")).await;
    table.line_with(&[" c ", "unknown purpose"]).await;
    json.line_with(&["UnknownPurpose"]).await;
    events.line_with(&["Warning", "UnknownPurpose", "clusterrequest/c"]).await;
    team.delete(REQUEST, "c").await;
    let last: Value = serde_json::from_str(&json.line_with(&["DELETED"]).await).unwrap();
    assert_eq!(last["object"]["metadata"]["name"], "c");
    events.line_with(&["Released", "clusterrequest/c"]).await;
    let warnings = berth.ok("events --types warning --for cr/b").await;
    assert_eq!(warnings.lines().count(), 2, "{warnings}");

    // A watch continues after the state stream is lost and created again.
    berth.kill("nats").await;
    std::fs::remove_dir_all(berth.folder.join("nats")).unwrap();
    berth.ok("up").await;
    team.apply(request("d", "nothing")).await;
    table.line_with(&[" d ", "unknown purpose"]).await;
}

async fn bulk(berth: &Berth, plane: &Plane, team: &Plane) {
    let stage = async |plane: &Plane, kind| plane.get(kind, "a").await.unwrap()["metadata"]["labels"]["stage"].clone();
    let preview = berth.ok("label cr,ar -l team=red stage=prod --dry-run").await;
    assert_eq!(preview.matches("+stage=prod").count(), 3, "{preview}");
    assert_says(berth.refuses("label cr,ar -l team=red stage=prod").await, "nothing was changed");
    assert_eq!(stage(team, REQUEST).await, Value::Null);
    berth.ok("label cr,ar -l team=red stage=prod --yes").await;
    assert_eq!(
        [stage(plane, REQUEST).await, stage(plane, Kind::AccessRequest).await, stage(team, REQUEST).await],
        ["prod"; 3]
    );
    lists(berth, "cr,ar -l stage=prod", &["platform/a", "team/a", "platform/a"]).await;
    for (arguments, cause) in [
        ("label cr -l team=red stage=test --yes", "Pass --overwrite"),
        ("label cr -l team=red a/b/c=d --yes", "not a valid label key"),
        ("label cr -l team=red --yes", "say what to change"),
        ("delete cr --yes", "give names, a selector"),
        ("delete cr --selector= --yes", "give names, a selector"),
        ("delete cr/a --yes", "Choose one"),
    ] {
        assert_says(berth.refuses(arguments).await, cause);
    }
    berth.ok("label cr/a --plane team stage- --yes").await;
    berth.ok("annotate cr/a --plane team note=a=b --yes").await;
    assert_eq!(
        (stage(team, REQUEST).await, annotation(&team.get(REQUEST, "a").await.unwrap(), "note")),
        (Value::Null, "a=b")
    );

    // Between the preview and the user's confirmation, one object is replaced, and a new one matches the selector.
    plane.apply(labelled(request("x", "nothing"), "old")).await;
    team.apply(labelled(request("y", "nothing"), "old")).await;
    lists(berth, "cr -l team=old", &["platform/x", "team/y"]).await;
    let mut asking = Vec::new();
    for arguments in ["label cr -l team=old late=yes", "delete cr -l team=old"] {
        let mut command = berth.command(arguments);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).await.unwrap();
        asking.push(child);
    }
    plane.delete(REQUEST, "x").await;
    plane.gone(REQUEST, "x").await;
    plane.apply_all(["x", "z"].map(|name| labelled(request(name, "nothing"), "old"))).await;
    for mut child in asking {
        child.stdin.take().unwrap().write_all(b"y\n").await.unwrap();
        let printed = child.wait_with_output().await.unwrap();
        assert!(!printed.status.success());
        assert_says(String::from_utf8_lossy(&printed.stderr), "default/x: it was replaced after the preview");
    }
    team.gone(REQUEST, "y").await;
    for name in ["x", "z"] {
        let metadata = &plane.get(REQUEST, name).await.unwrap()["metadata"];
        assert_eq!((&metadata["labels"], &metadata["deletionTimestamp"]), (&json!({"team": "old"}), &Value::Null));
    }
}
