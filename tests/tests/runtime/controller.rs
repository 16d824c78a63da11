//! When the controller plans a task, and when it must not.

use std::time::Duration;

use berth_bus::feed::Update;
use berth_model::{Plan, View, kinds::Cluster};
use berth_tests::*;
use chrono::{TimeDelta, Utc};
use tokio::time::Instant;

use crate::support::Running;

fn always_a_job(_: &View<()>, cluster: &Cluster) -> Plan<String> {
    Plan::job(format!("{}@{}", cluster.key.name(), cluster.meta.resource_version))
}

#[tokio::test]
async fn a_busy_task_does_not_run_twice_lose_a_change_or_delay_another() {
    let mut running = Running::start(always_a_job).await;
    running.replay("a", 1).await;
    let (job, finish) = running.next_job().await;
    assert_eq!(job, "a@1");

    running.change("a", 2).await;
    running.change("a", 3).await;
    running.change("b", 1).await;
    assert_eq!(running.next_job().await.0, "b@1");

    // The change must not wait for the delay that the job asks for.
    finish.send(Some(Duration::from_secs(3600))).unwrap();
    assert_eq!(running.next_job().await.0, "a@3");
    running.change("c", 1).await;
    assert_eq!(running.next_job().await.0, "c@1", "two changes must lead to one plan");
}

#[tokio::test]
async fn a_standby_plans_nothing_and_catches_up_when_it_leads() {
    let mut running = Running::start(always_a_job).await;
    running.membership.send_modify(|membership| membership.leading = false);
    running.replay("a", 1).await;
    running.change("a", 2).await;
    running.membership.send_modify(|membership| membership.leading = true);
    assert_eq!(running.next_job().await.0, "a@2");
}

#[tokio::test]
async fn nothing_is_planned_from_a_cache_that_may_have_missed_changes() {
    let mut running = Running::start(always_a_job).await;
    running.replay("a", 1).await;
    assert_eq!(running.next_job().await.0, "a@1");
    assert!(running.updates.send(Update::Lost).await.is_ok());
    running.change("b", 1).await;
    running.replay("b", 2).await;
    assert_eq!(running.next_job().await.0, "b@2");

    let Running { updates, ended, .. } = running;
    drop(updates);
    assert_says(in_time(ended).await.unwrap().unwrap_err().to_string(), "the state feed has ended");
}

#[tokio::test]
async fn a_plan_and_a_job_are_both_repeated_at_their_time_without_any_change() {
    const DELAY: Duration = Duration::from_millis(100);
    let due = std::sync::OnceLock::new();
    let mut running = Running::start(move |view, _| {
        let due = *due.get_or_init(|| Utc::now() + TimeDelta::milliseconds(100));
        if view.now < due { Plan::idle().recheck_at(due) } else { Plan::job("due".into()) }
    })
    .await;
    running.replay("a", 1).await;
    let (_, finish) = running.next_job().await;
    let finished = Instant::now();
    finish.send(Some(DELAY)).unwrap();
    running.next_job().await;
    assert!(finished.elapsed() >= DELAY);
}

#[tokio::test]
async fn a_task_that_waits_in_a_lane_keeps_its_place_acts_on_new_state_and_leaves_when_it_is_urgent() {
    let mut running = Running::start(|_, cluster| {
        let (name, version) = (cluster.key.name(), &*cluster.meta.resource_version);
        Plan::job(format!("{} {name}@{version}", if version == "9" { "urgent" } else { "queued" }))
    })
    .await;
    running.replay("a", 1).await;
    let (_, first) = running.next_job().await;
    for (name, version) in [("b", 1), ("c", 1), ("d", 1), ("b", 2), ("c", 9)] {
        running.change(name, version).await;
    }
    let (job, _unfinished) = running.next_job().await;
    assert_eq!(job, "urgent c@9");
    drop(first);
    for expected in ["queued b@2", "queued d@1"] {
        assert_eq!(running.next_job().await.0, expected, "urgent work must take no room in the lane");
    }
}
