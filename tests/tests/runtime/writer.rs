//! How writes reach a plane's watcher, and what their caller may assume afterwards. The test answers as the watcher.

use std::{pin::pin, time::Duration};

use berth_bus::{
    Responder,
    calls::{Call, Outcome},
};
use berth_model::{DnsLabel, Failure, Op, Plan, Version, Write, Written};
use berth_tests::*;
use futures::{StreamExt, future::select_all, stream::LocalBoxStream};
use tokio::time::Instant;

use crate::support::{Running, key};

struct Calls(LocalBoxStream<'static, (Call, Responder<Outcome>)>);

impl Calls {
    /// Subscribes on the controller's own connection, so that NATS registers the subscription before it gets any call.
    async fn of(running: &Running, plane: &'static str) -> Self {
        let calls = running.bus.calls(&DnsLabel::fixed(plane)).await.unwrap();
        Self(calls.map(|(_, call, responder)| (call.unwrap(), responder)).boxed_local())
    }

    /// Answers the next call, and returns the names of its objects.
    async fn answer(&mut self, done: Vec<Written>, failure: Option<Failure>) -> Vec<String> {
        let (call, responder) = in_time(self.0.next()).await.unwrap();
        responder.send(Outcome { done, failure }).await;
        call.iter().map(|(key, _)| key.name().into()).collect()
    }
}

fn version(number: u32) -> Version {
    Version { uid: "uid".into(), resource_version: number.to_string() }
}

/// An operation that changes nothing, so that the writer has no state to wait for.
fn confirm(plane: &'static str, name: &str) -> Write {
    Write::new(&key(plane, name), Op::Confirm(version(1)))
}

fn one_done() -> Vec<Written> {
    vec![Written::default()]
}

#[tokio::test]
async fn a_write_does_not_return_while_the_cache_is_older_than_its_result() {
    let running = Running::start(|_, _| Plan::idle()).await;
    let mut calls = Calls::of(&running, "platform").await;
    running.replay("a", 1).await;
    let mut write =
        pin!(running.controller.write([Write::new(&key("platform", "a"), Op::Patch(version(1), json!({})))]));
    let answered = async {
        calls.answer(vec![Written { version: Some(version(2)), ..Written::default() }], None).await;
        tokio::time::sleep(Duration::from_millis(200)).await;
    };
    tokio::select! {
        biased;
        () = answered => {}
        _ = &mut write => panic!("the next plan would repeat this write"),
    }
    running.change("a", 2).await;
    assert_eq!(in_time(write).await.unwrap().version, Some(version(2)));
}

#[tokio::test]
async fn a_chain_stops_at_its_first_failure_and_only_what_happened_is_audited() {
    let running = Running::start(|_, _| Plan::idle()).await;
    let (mut platform, mut team) = (Calls::of(&running, "platform").await, Calls::of(&running, "team").await);
    let refused = Failure::Refused("no".into());
    let audited = |plane, name| confirm(plane, name).audited("checked", "a test");

    let chain = [audited("platform", "a"), audited("platform", "b"), audited("team", "c")];
    let (result, called) =
        tokio::join!(running.controller.write(chain), platform.answer(one_done(), Some(refused.clone())));
    assert_eq!((result.unwrap_err(), called), (refused, vec!["a".into(), "b".into()]));

    let (result, called) =
        tokio::join!(running.controller.write([audited("team", "z")]), team.answer(one_done(), None));
    assert_eq!((result.is_ok(), called), (true, vec!["z".into()]));

    let jetstream = async_nats::jetstream::new(running.nats.bare_client().await);
    let log = jetstream.get_stream(berth_bus::subjects::AUDIT_STREAM).await.unwrap();
    for (sequence, name) in [(1, "a"), (2, "z")] {
        let entry = eventually("it is audited", async || log.get_raw_message(sequence).await).await;
        assert_eq!(serde_json::from_slice::<Value>(&entry.payload).unwrap()["name"], name);
    }
}

#[tokio::test]
async fn a_plane_that_is_frozen_or_absent_delays_no_other() {
    let running = Running::start(|_, _| Plan::idle()).await;
    let (mut platform, _frozen) = (Calls::of(&running, "platform").await, Calls::of(&running, "frozen").await);
    // These are more calls than one plane's concurrency limit allows.
    let stuck = (0..200).map(|_| Box::pin(running.controller.write([confirm("frozen", "a")])));
    let other = async {
        tokio::join!(running.controller.write([confirm("platform", "b")]), platform.answer(one_done(), None)).0
    };
    tokio::select! {
        biased;
        _ = select_all(stuck) => panic!("the platform plane had to wait until a call to the frozen one timed out"),
        result = other => assert!(result.is_ok()),
    }
    let absent = running.controller.write([confirm("absent", "a")]).await.unwrap_err();
    assert_eq!(absent, Failure::Away("plane absent: its watcher is not running".into()));
}

#[tokio::test]
async fn a_refused_write_backs_off_and_its_planner_hears_why() {
    let mut running = Running::start(|view, cluster| Plan {
        job: view.refusal(&cluster.key).map(String::from),
        ..Plan::of([cluster.confirm().on_behalf_of([cluster.key.clone()])])
    })
    .await;
    let mut calls = Calls::of(&running, "platform").await;
    let started = Instant::now();
    running.replay("a", 1).await;
    calls.answer(vec![], Some(Failure::Refused("over quota".into()))).await;
    // The refusal counts as a change, so the task is planned again at once. Even so, the write must wait for its
    // back-off.
    for _ in 0..3 {
        let mut answer = pin!(calls.answer(vec![], Some(Failure::Refused("over quota".into()))));
        loop {
            tokio::select! {
                _ = &mut answer => break,
                (job, _) = running.next_job() => assert_eq!(job, "over quota"),
            }
        }
    }
    // The delays are 100, 200 and 400 ms, less at most a quarter for jitter.
    assert!(started.elapsed() >= Duration::from_millis(525), "{:?}", started.elapsed());
    assert_eq!(running.next_job().await.0, "over quota");
}

#[tokio::test]
async fn an_urgent_write_passes_those_that_wait_for_its_plane() {
    let running = Running::start(|_, cluster| match cluster.key.name() {
        "last" => Plan::job("urgent".into()).and([cluster.confirm()]),
        // These are more calls than one plane's concurrency limit allows.
        _ => (0..200).fold(Plan::idle(), |plan, _| plan.and([cluster.confirm()])),
    })
    .await;
    let mut calls = Calls::of(&running, "platform").await;
    running.replay("first", 1).await;
    assert!(!in_time(calls.0.next()).await.unwrap().1.is_urgent);
    running.change("last", 1).await;
    for _ in 1..200 {
        let (call, responder) = in_time(calls.0.next()).await.unwrap();
        assert_eq!(responder.is_urgent, call[0].0.name() == "last");
        if responder.is_urgent {
            return;
        }
    }
    panic!("it waited until the others had timed out");
}
