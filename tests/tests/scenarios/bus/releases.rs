//! The oldest NATS release that Berth works with, the pinned one, and the subject formats that later releases will use.

use berth_bus::{Bus, Context};
use berth_host::find_program;
use berth_model::DnsLabel;
use berth_tests::*;

async fn as_watcher(berth: &Berth) -> anyhow::Result<Bus> {
    Bus::connect(&Context::read(&berth.folder.join("services/watcher-platform/bus.json"))?).await
}

async fn publish(berth: &Berth, name: &str) {
    berth.file("request.json", request(name, "unknown").to_string());
    berth.ok("publish -f request.json").await;
}

#[tokio::test]
async fn an_installation_moves_from_an_unmaintained_nats_with_its_data() {
    let (berth, pinned) = (Berth::unstarted(), find_program("nats-server").unwrap());
    berth.use_nats(&find_program("nats-oldest/nats-server").expect("run `make tools`"));
    berth.ok("up").await;
    let plane = berth.plane("platform").await;
    assert!(as_watcher(&berth).await.unwrap().server_version().starts_with("2.10."));
    StandIn::install(&berth, &plane, "quick").await;
    berth.request("a --purpose quick").await;
    let audit = eventually("the grant is in the audit log", async || {
        Some(berth.ok("audit -o json").await).filter(|audit| audit.contains("granted")).ok_or("it is not")
    })
    .await;
    berth.kill("watcher-platform").await;
    let (admin, _) = connect(&berth.folder.join("bus.json")).await;
    admin.request("berth.apply.platform.admin", request("queued", "quick").to_string().into()).await.unwrap();

    // With the pinned release on PATH, nothing is downloaded.
    let path = format!("{}:{}", pinned.parent().unwrap().display(), std::env::var("PATH").unwrap());
    succeeds(berth.command("install-tools nats-server").env("PATH", path)).await;
    berth.ok("up").await;
    let version = as_watcher(&berth).await.unwrap().server_version();
    assert!(!version.starts_with("2.10."), "NATS is still {version}");
    plane.assigned("queued").await;
    assert!(berth.ok("audit -o json").await.starts_with(&audit));
    publish(&berth, "later").await;
}

#[tokio::test]
async fn the_longer_subjects_for_acknowledgements_and_flow_control_are_permitted() {
    let (berth, port) = (Berth::unstarted(), berth_host::free_port([127, 0, 0, 1].into()).unwrap());
    berth.ok(&format!("init --nats-url nats://127.0.0.1:{port}")).await;
    berth.file("accounts.conf", berth.read("bus/accounts.conf"));
    let features = "feature_flags { js_ack_fc_v2: true }";
    berth.file(
        "external.conf",
        format!("listen: 127.0.0.1:{port}\njetstream {{ store_dir: store }}\n{features}\ninclude accounts.conf\n"),
    );
    let mut server = tool("nats-server");
    let _server = server.args(["-c", "external.conf", "-l", "log"]).current_dir(berth.scratch.path()).spawn().unwrap();
    let bus = eventually("it listens", async || as_watcher(&berth).await).await;
    berth.ok("up --workers 0").await;
    let assert_no_violation = || {
        let log = berth.read(berth.scratch.path().join("log"));
        assert!(!log.contains("Violation"), "{log}");
    };

    publish(&berth, "a").await;
    until("the event is acknowledged", async || {
        assert_no_violation();
        bus.queued(&DnsLabel::platform(), &DnsLabel::fixed("admin")).await.unwrap() == 0
    })
    .await;

    // NATS sends a consumer at most 2 MiB before it waits for a flow control reply. These requests are larger than
    // that, so the last one arrives only if the reply is permitted.
    let plane = berth.plane("platform").await;
    let large = |n| annotated(request(&format!("large-{n}"), "unknown"), "example.com/filler", &"x".repeat(200_000));
    plane.apply_all((0..16).map(large)).await;
    plane.apply(request("last", "unknown")).await;
    plane.await_message(Kind::ClusterRequest, "last", "unknown purpose").await;
    assert_no_violation();
}
