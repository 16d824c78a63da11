//! Events that are large, are throttled, or never succeed.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use berth_tests::*;
use rustix::process::{Pid, Resource as Limit, Rlimit, prlimit};

#[tokio::test]
async fn large_events_hold_up_no_other_user() {
    let (berth, _) = Berth::up("--workers 0").await;
    let (mut team, mut other) = (BusUser::team(&berth, "team").await, BusUser::admin(&berth).await);
    // The last document makes the whole event fail, so its result is published as soon as it has been parsed.
    let large = large_event("team") + "---\nplain text\n";
    team.send("first", "apply", large.clone()).await;
    team.send("second", "apply", large).await;
    team.send("small", "apply", request("team/a", "dev").to_string()).await;
    for name in ["a", "b", "c", "d", "e"] {
        other.send(name, "apply", core("ConfigMap", name).to_string()).await;
        assert_eq!(other.result(name).await["ok"], true);
    }

    let mut results = team.arrived();
    assert!(results.len() < 2, "the other user has waited for both large events");
    for id in &["first", "second", "small"][results.len()..] {
        results.push(team.result(id).await);
    }
    results[..2].iter().for_each(|result| assert_says(text(&result["message"]), "document 2 holds plain text"));
    assert_eq!(results[2]["ok"], true);
}

#[tokio::test]
async fn an_event_that_is_always_throttled_ends_with_its_cause() {
    let (berth, plane) = Berth::shared("--workers 0").await;
    let webhook = Webhook::install(&plane, |_| Some(json!({"code": 429, "message": "never today"}))).await;
    let mut user = BusUser::admin(&berth).await;
    user.send("doomed", "apply", json!([Webhook::marked("doomed"), core("ConfigMap", "beside")]).to_string()).await;
    user.send("next", "delete", core("ConfigMap", "beside").to_string()).await;
    let result = user.result("doomed").await;
    assert_says(text(&result["message"]), "never today (given up after");
    assert_eq!((&result["ok"], &result["objects"][1]["message"]), (&json!(false), &json!("created")));
    assert_eq!(user.result("next").await["objects"][0]["message"], "deleted");
    webhook.remove().await;
}

#[tokio::test]
async fn a_call_that_is_told_to_retry_after_a_second_is_retried() {
    let (berth, plane) = Berth::shared("--workers 0").await;
    let (was_asked, status) = (AtomicBool::new(false), json!({"code": 429, "details": {"retryAfterSeconds": 1}}));
    let webhook = Webhook::install(&plane, move |_| (!was_asked.swap(true, Relaxed)).then(|| status.clone())).await;
    berth.file("plane.kubeconfig", plane.kubeconfig());
    berth.file("late.json", Webhook::marked("late").to_string());
    berth.ok("publish -f late.json --kubeconfig plane.kubeconfig").await;
    assert!(plane.has_config_map("late").await);
    berth.ok("publish -f late.json --kubeconfig plane.kubeconfig --delete").await;
    webhook.remove().await;
}

#[tokio::test]
async fn an_event_that_crashes_the_watcher_ends_with_its_cause() {
    let (berth, _) = Berth::up("--workers 0").await;
    let mut user = BusUser::admin(&berth).await;
    berth.kill("watcher-platform").await;
    // With its aliases expanded, this event takes far more memory than the limit that the watchers below get.
    let levels: String = (0..9).map(|n| format!("a{}: &a{0} [{}]\n", n + 1, format!("*a{n},").repeat(9))).collect();
    user.send("fatal", "apply", format!("a0: &a0 {{a: {{a: {{a: {{a: {{a: {{}}}}}}}}}}}}\n{levels}")).await;
    user.send("next", "apply", core("ConfigMap", "next").to_string()).await;

    for crashes in 0..6 {
        let mut watcher = berth.spawn("watcher");
        for (limit, bytes) in [(Limit::Data, 128 << 20), (Limit::Core, 0)] {
            let pid = Pid::from_raw(watcher.id().unwrap() as i32);
            prlimit(pid, limit, Rlimit { current: Some(bytes), maximum: Some(bytes) }).unwrap();
        }
        tokio::select! {
            _ = watcher.wait() => {}
            result = user.result("fatal") => {
                assert_says(text(&result["message"]), "lack of memory");
                assert_eq!((crashes, &user.result("next").await["ok"]), (4, &json!(true)));
                return;
            }
        }
    }
    panic!("the event has crashed every watcher");
}
