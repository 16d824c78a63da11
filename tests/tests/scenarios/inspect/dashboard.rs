//! The dashboard in headless Chromium, against a running Berth.

use berth_bus::{Bus, Context, state::StateMessage};
use berth_model::{DnsLabel, Key};
use berth_tests::*;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{Running, browser::Browser, items, json_of};

const MARKUP: &str = "<img src=x onerror=window.ran=1><b id=injected>";
const BACKGROUND: &str = "getComputedStyle(document.body).backgroundColor";
const MANY: usize = 10_000;

/// Sends one GET request with this Host header, and returns the whole response.
async fn http(address: &str, host: &str, path: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).await.unwrap(), String::new());
    stream
        .write_all(format!("GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").as_bytes())
        .await
        .unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    answer
}

#[tokio::test]
async fn the_page_follows_the_fleet_and_keeps_text_as_text() {
    let Ok(chromium) = berth_host::find_program("chromium") else { return skip("chromium is not installed") };
    let (berth, plane) = Berth::up("--plane team --workers 2").await;
    let team = berth.plane("team").await;
    let (_driver, gpu) = (StandIn::install(&berth, &plane, "ci").await, StandIn::install(&berth, &plane, "gpu").await);
    populate(&plane, &team, &gpu).await;
    use_quota(&berth, &plane).await;

    let mut dashboard = Running::start(&berth, "dashboard");
    let url = dashboard.line_with(&["http://127.0.0.1:"]).await;
    let (address, entry) = url.strip_prefix("http://").unwrap().split_at(url.rfind('/').unwrap() - "http://".len());
    for (host, path, status) in [
        (address, "/", "401"),
        (address, "/overview", "401"),
        (address, "/?token=guess", "401"),
        ("elsewhere.example", entry, "403"),
    ] {
        assert_says(http(address, host, path).await, &format!("HTTP/1.1 {status}"));
    }
    let mut browser = Browser::start(&chromium, &berth.scratch.path().join("chromium")).await;
    browser.call("Page.navigate", json!({"url": url})).await;
    browser.shows("#link", "Live").await;
    assert_eq!(browser.evaluate("location.search + document.cookie").await, "");
    let second = http(address, address, entry).await;
    assert!(second.starts_with("HTTP/1.1 401") && second.contains("default-src 'none'"), "{second}");

    for (card, words) in [
        ("#planes", "team"),
        ("#workers", "provider-2"),
        ("#clusters", "2 of 4"),
        ("#pools", "2 of 2 warm"),
        ("#waiting", "no capacity in zone b"),
        ("#grants", "m left"),
        ("#quotas", "3 of 10"),
    ] {
        browser.shows(card, words).await;
    }
    themes(&mut browser).await;
    keyboard(&mut browser).await;

    // The page updates live. HTML in a purpose's name, in a driver's message and in the dialog must be shown as text.
    gpu.hook(&format!(r#"[[ $1 == delete ]] || {{ echo "{MARKUP}" >&2; exit 1; }}"#));
    plane.purposes(json!({MARKUP: purpose("gpu", "Exclusive", json!({}))})).await;
    plane.apply(request("marked", MARKUP)).await;
    plane.let_everyone("berth:requester").await;
    let theirs = annotated(access("theirs", "nightly", "view"), "berth.dev/requester", MARKUP);
    eventually("the binding is in force", async || plane.as_user(MARKUP).try_apply(theirs.clone()).await).await;
    for card in ["#pools", "#clusters", "#waiting", "#grants"] {
        browser.shows(card, MARKUP).await;
    }
    browser.shows("#waiting [data-object*=marked]", MARKUP).await;
    browser.click("#waiting [data-object*=marked]").await;
    browser.shows("dialog[open] .diagnosis", MARKUP).await;
    assert_eq!(
        browser.evaluate("[window.ran, document.querySelectorAll('#injected, [src=x]').length]").await,
        json!([null, 0])
    );
    plane.delete(Kind::ClusterRequest, "marked").await;
    browser.shows("dialog[open]", "It is gone").await;
    browser.press("Escape").await;

    many(&berth, &team, &mut browser).await;
    berth.kill("watcher-team").await;
    browser.shows("#outages", "Plane team is not synced").await;
    assert_eq!(browser.errors, [Value::Null; 0]);
    assert!(
        browser.requests.iter().all(|url| url.starts_with(&format!("http://{address}/"))),
        "{:?}",
        browser.requests
    );
    drop(dashboard);
    browser.shows("#link", "Not connected").await;
    browser.close().await;
}

async fn populate(plane: &Plane, team: &Plane, gpu: &StandIn) {
    gpu.hook(r#"[[ $1 == delete ]] || { echo "no capacity in zone b" >&2; exit 1; }"#);
    let mut review = purpose("local", "Shared", json!({"tenancyCount": 4}));
    review["template"]["metadata"]["labels"] = json!({"berth.dev/spaces": "true"});
    plane.purposes(json!({"ci": {"warm": 2, "maxClusters": 10}, "review": review, "shared": null})).await;
    let lasting = |name: &str, role, ttl| {
        let mut request = access(name, name, role);
        request["spec"]["ttl"] = json!(ttl);
        request
    };
    plane.place(request("pr-41", "review")).await;
    plane.apply_all([request("pr-57", "review"), request("nightly", "ci"), request("training", "gpu")]).await;
    plane.apply_all([lasting("pr-41", "admin", "8h"), lasting("nightly", "cluster-admin", "45m")]).await;
    team.apply(request("load-test", "perf")).await;
    plane.granted("pr-41").await;
    plane.granted("nightly").await;
}

async fn use_quota(berth: &Berth, plane: &Plane) {
    let viewed = json!({"apiVersion": "tenancy.kiosk.sh/v1alpha1", "kind": "Space", "metadata": {"name": "web"}, "spec": {"account": "shop"}});
    let quota = json!({"account": "shop", "quota": {"hard": {"pods": 10, "limits.cpu": 8, "limits.memory": "16Gi"}}});
    plane.apply_all([object(Kind::Account, "shop", json!({})), object(Kind::AccountQuota, "shop", quota)]).await;
    plane.apply(viewed).await;
    let space = Plane::of(&berth.ok("kubeconfig space/web").await).await;
    for name in ["a", "b", "c"] {
        let container = json!({"name": "app", "image": "app", "resources": {"limits": {"cpu": 2, "memory": "3Gi"}}});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "web"}, "spec": {"containers": [container]}});
        eventually("the pod is admitted", async || space.try_apply(pod.clone()).await).await;
    }
}

async fn themes(browser: &mut Browser) {
    let light = browser.evaluate(BACKGROUND).await;
    browser.screenshot("light").await;
    browser
        .call("Emulation.setEmulatedMedia", json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]}))
        .await;
    assert_ne!(browser.evaluate(BACKGROUND).await, light);
    browser.screenshot("dark").await;
    browser.click("#theme").await;
    assert_eq!(browser.evaluate(BACKGROUND).await, light);
}

async fn keyboard(browser: &mut Browser) {
    for key in ["/", "t", "r", "a", "i", "n"] {
        browser.press(key).await;
    }
    browser.shows("#waiting h2", "1 of 2").await;
    browser.press("ArrowDown").await;
    browser.press("Enter").await;
    browser.shows("dialog[open] .diagnosis", "Mend the driver").await;
    browser.shows("dialog[open] .tree", "ProviderConfig gpu").await;
    browser.screenshot("detail").await;
    browser.press("Escape").await;
    browser
        .until("!document.querySelector('dialog').open && document.activeElement.dataset.object.includes('training')")
        .await;
    browser.press("/").await;
    // The dialog's `close` event may arrive this late, and must not take the focus from the filter.
    browser.evaluate("document.querySelector('dialog').dispatchEvent(new Event('close'))").await;
    assert_eq!(browser.evaluate("document.activeElement.id").await, "filter");
    browser.press("Escape").await;
    browser.until("!document.querySelector('#waiting h2').textContent.includes(' of ')").await;
}

/// Copies of a real request are put straight on the bus, since a plane would take minutes to store as many.
async fn many(berth: &Berth, team: &Plane, browser: &mut Browser) {
    let mut copy = team.await_message(Kind::ClusterRequest, "load-test", MARKUP).await;
    let bus =
        Bus::connect(&Context::read(&berth.folder.join("services/watcher-team/bus.json")).unwrap()).await.unwrap();
    let mut stored = Vec::new();
    for number in 0..MANY {
        let name = format!("many-{number}");
        (copy["metadata"]["name"], copy["metadata"]["uid"]) = (json!(name), json!(name));
        let key = Key::new(&DnsLabel::fixed("team"), Kind::ClusterRequest, "default", &name).unwrap();
        stored.push(
            bus.publish_state(
                StateMessage { key, id: name, deleted: false, trace: None, payload: copy.to_string().into() },
                0,
            )
            .await
            .unwrap(),
        );
        if stored.len() == 250 {
            futures::future::try_join_all(stored.drain(..)).await.unwrap();
        }
    }
    browser.shows("#waiting h2", "10,002").await;
    assert!(browser.evaluate("document.querySelectorAll('*').length").await.as_u64().unwrap() < 1000);
    browser.click("#waiting .more").await;
    browser.until("document.querySelectorAll('#waiting .row').length == 58").await;
    browser.screenshot("many").await;
    browser.press("/").await;
    browser.call("Input.insertText", json!({"text": "many-9999"})).await;
    browser.shows("#waiting h2", "1 of 10,002").await;
    assert_eq!(items(&json_of(berth, "get cr --plane team").await["items"]).len(), MANY + 1);
}
