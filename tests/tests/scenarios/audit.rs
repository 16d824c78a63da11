//! The audit log under kills, and after the loss of the bus or of the whole state folder.

use std::collections::BTreeMap;

use berth_host::files;
use berth_tests::*;
use futures::future::join_all;

/// How many grants are under way at each kill.
const BURST: usize = 24;

async fn log(berth: &Berth, flags: &str) -> Vec<Value> {
    let lines = berth.ok(&format!("audit -o json {flags}")).await;
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn gaps(log: &[Value]) -> usize {
    log.iter().filter(|entry| entry["action"] == "gap").count()
}

/// Waits until each of these AccessRequests has exactly one entry with each action.
async fn assert_logged_once(berth: &Berth, requests: &[String], actions: &[&str]) {
    eventually("each fact has one entry", async || {
        let mut counts: BTreeMap<(&str, &str), usize> =
            requests.iter().flat_map(|name| actions.iter().map(move |action| ((&**name, *action), 0))).collect();
        let log = log(berth, "").await;
        for entry in log.iter().filter(|entry| entry["kind"] == "Access") {
            counts.entry((text(&entry["request"]["name"]), text(&entry["action"]))).and_modify(|count| *count += 1);
        }
        counts.retain(|_, count| *count != 1);
        if counts.is_empty() { Ok(()) } else { Err(format!("{counts:?}")) }
    })
    .await;
}

/// Signals a process, and starts it again once it is gone.
async fn interrupt(berth: &Berth, pid: i32, how: Signal) {
    signal(pid, how);
    let status = async || berth.ok("status -o json").await;
    let is_listed = |status: Value| status["processes"].as_array().unwrap().iter().any(|own| own["pid"] == pid);
    until("it is gone", async || !is_listed(serde_json::from_str(&status().await).unwrap())).await;
    berth.ok("up").await;
}

#[tokio::test]
async fn no_kill_loses_or_doubles_an_entry_and_no_revocation_waits_for_the_log() {
    let (berth, plane) = Berth::up("").await;
    let _driver = StandIn::install(&berth, &plane, "quick").await;
    berth.request("holder --purpose quick").await;
    let mut all = Vec::new();
    for (victim, how) in [
        ("provider-1", Signal::TERM),
        ("nats", Signal::KILL),
        ("watcher-platform", Signal::KILL),
        ("access-granter", Signal::KILL),
        ("platform-apiserver", Signal::KILL),
    ] {
        let (pid, names) = (berth.pid(victim).await, (0..BURST).map(|n| format!("{victim}-{n}")));
        let before = all.len();
        all.extend(names);
        plane.apply_all(all[before..].iter().map(|name| access(name, "holder", "view"))).await;
        // The access-granter creates each Access, and the worker then marks it as Granted. Count the writes of
        // whichever is the victim, so that it is stopped in the middle of the burst.
        let is_counted = |access: &&Value| victim != "provider-1" || access["status"]["phase"] == "Granted";
        plane.wait_all(Kind::Access, |accesses| accesses.iter().filter(is_counted).count() > before + 2).await;
        interrupt(&berth, pid, how).await;
        plane.all_in(Kind::AccessRequest, all.len() + 1, "Granted").await;
    }
    assert_logged_once(&berth, &all, &["granted", "issued"]).await;

    let pid = berth.pid("watcher-platform").await;
    join_all(all[..BURST].iter().map(|name| plane.delete(Kind::AccessRequest, name))).await;
    interrupt(&berth, pid, Signal::KILL).await;
    assert_logged_once(&berth, &all[..BURST], &["granted", "revoked", "withdrawn"]).await;

    // Make the bus refuse all audit entries. The next watcher can then learn of this revocation only from the plane.
    let (last, accounts) = (all.last().unwrap(), berth.read("bus/accounts.conf"));
    let holder = plane.granted(last).await;
    let mut refusing: Value = serde_json::from_str(accounts.trim_start_matches("accounts:")).unwrap();
    for user in refusing["BERTH"]["users"].as_array_mut().unwrap() {
        user["permissions"]["publish"]["deny"] = json!(["berth.audit.>", "berth.journal.>"]);
    }
    berth.reload_accounts(&format!("accounts: {refusing:#}\n")).await;
    plane.delete(Kind::AccessRequest, last).await;
    until("the token stops", async || !holder.may_list(Resource::CONFIG_MAPS, "default").await).await;
    // The same goes for an edit that makes a grant end sooner.
    let edited = &all[all.len() - 2..all.len() - 1];
    plane.patch(Kind::AccessRequest, &edited[0], json!({"spec": {"ttl": "30m"}})).await;
    let is_narrowed = |access: &Value| !annotation(access, "berth.dev/narrowed").is_empty();
    plane.wait_all(Kind::Access, |accesses| accesses.iter().any(is_narrowed)).await;
    interrupt(&berth, berth.pid("watcher-platform").await, Signal::KILL).await;
    assert_logged_once(&berth, edited, &["changed"]).await;
    assert_logged_once(&berth, std::slice::from_ref(last), &["revoked", "withdrawn"]).await;
    assert_eq!(gaps(&log(&berth, "").await), 0);
    assert_says(berth.ok("doctor").await, "it is whole");
    assert_says(berth.refuses("audit --since 1h --until 2h").await, "is after --until");
}

#[tokio::test]
async fn the_log_outlives_the_bus_and_the_state_folder_and_shows_each_loss_as_a_gap() {
    let (berth, plane) = Berth::up("").await;
    plane.purposes(json!({"idle": purpose("none", "Exclusive", json!({}))})).await;
    let place = async |name: &str| {
        berth.plane("platform").await.place(request(name, "idle")).await;
        let is_assigned = |entry: &Value| entry["action"] == "assigned" && entry["name"] == name;
        eventually("it is logged", async || {
            Some(log(&berth, "").await).filter(|log| log.iter().any(is_assigned)).ok_or(())
        })
        .await
    };
    let assert_holds = async |earlier: &[Value], losses: usize| {
        let now = log(&berth, "").await;
        let entries = |log: &[Value]| log.iter().filter(|entry| entry["action"] != "gap").cloned().collect::<Vec<_>>();
        let (kept, expected) = (entries(&now), entries(earlier));
        assert!(kept == expected, "the log had {} entries, and has {}", expected.len(), kept.len());
        assert_eq!(gaps(&now), losses);
    };
    // Entries as an earlier release stored them, without an id, and enough to fill several of the archive's ConfigMaps.
    let admin = async_nats::jetstream::new(connect(&berth.folder.join("bus.json")).await.0);
    for number in 0..70 {
        let entry = json!({"time": chrono::Utc::now(), "action": "forced", "name": number.to_string(), "cause": "x".repeat(10_000)});
        admin.publish("berth.audit.admin.forced", entry.to_string().into()).await.unwrap().await.unwrap();
    }
    let (store, copy) = (berth.folder.join("nats"), berth.scratch.path().join("earlier"));
    place("first").await;
    berth.ok("down").await;
    succeeds(tokio::process::Command::new("cp").arg("-a").arg(&store).arg(&copy)).await;
    berth.ok("up").await;
    let earlier = place("second").await;
    assert_eq!((earlier.len(), gaps(&earlier)), (74, 0));

    berth.ok("down").await;
    files::remove(&store).unwrap();
    std::fs::rename(&copy, &store).unwrap();
    berth.ok("up").await;
    assert_holds(&earlier, 1).await;

    berth.ok("down").await;
    files::remove(&store).unwrap();
    berth.ok("up").await;
    assert_holds(&earlier, 2).await;
    assert_eq!(gaps(&log(&berth, "--namespace other --cluster other").await), 2);
    assert_says(berth.ok("doctor").await, "a gap from");

    // A restore keeps the entries that were made after the backup, as long as the bus still has them.
    let backed_up = place("third").await;
    berth.ok("backup saved").await;
    let latest = place("fourth").await;
    berth.ok("restore saved --yes").await;
    assert_holds(&latest, 2).await;

    berth.ok("down --purge").await;
    berth.ok("restore saved --yes").await;
    assert_holds(&backed_up, 3).await;
}
