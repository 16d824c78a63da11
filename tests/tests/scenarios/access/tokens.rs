//! Tokens' lifetimes, their repair, and where they may be found.

use berth_kube::secret_entries;
use berth_tests::*;

fn with_ttl(name: &str, ttl: &str) -> Value {
    let mut request = access(name, "mine", "view");
    request["spec"]["ttl"] = json!(ttl);
    request
}

/// A cluster may issue a shorter token than was asked for. Renewal by that real lifetime is tested in the provider's
/// planner, with an injected clock.
#[tokio::test]
async fn the_status_shows_the_lifetime_that_the_cluster_really_gave() {
    let berth = Berth::unstarted();
    berth.wrap_api_server(r#"set -- --service-account-max-token-expiration=2h "$@""#);
    berth.ok("up").await;
    let plane = berth.plane("platform").await;
    plane.apply_all([request("mine", "dev"), with_ttl("day", "24h"), access("plain", "mine", "view")]).await;
    for (name, minutes) in [("day", 120), ("plain", 60)] {
        let shown: berth_model::Time =
            text(&plane.phase(Kind::AccessRequest, name, "Granted").await["status"]["tokenExpiresAt"]).parse().unwrap();
        let secret = secret_entries(
            &plane.api.get(&Resource::SECRETS.object("default", &format!("{name}.kubeconfig"))).await.unwrap().unwrap(),
        )
        .0;
        let [issued, ends] =
            ["creationTimestamp", "expirationTimestamp"].map(|key| secret[key].parse::<i64>().unwrap());
        assert_eq!(((ends - issued) / 60, shown.timestamp()), (minutes, ends));
    }
}

/// Guards against a token that outlives its request, and against a grant that stays broken once its Secret or its
/// service account is deleted.
#[tokio::test]
async fn a_saved_token_dies_with_its_request_and_a_damaged_grant_is_issued_again() {
    let (berth, plane) = Berth::shared("").await;
    let admin = berth.request("mine --purpose dev").await;
    plane.apply(access("reader", "mine", "view")).await;
    let saved = plane.granted("reader").await;
    let lasting = berth.file("lasting.kubeconfig", berth.ok("kubeconfig reader --exec").await);
    let mut kubectl = tool("kubectl");
    kubectl.args(["get", "configmaps", "--cache-dir="]).env("KUBECONFIG", &lasting).env("HOME", berth.scratch.path());
    succeeds(&mut kubectl).await;
    assert!(!std::fs::read_to_string(&lasting).unwrap().contains(saved.login.token.as_ref().unwrap()));

    let secret = Resource::SECRETS.object("default", "reader.kubeconfig");
    plane.api.delete(&secret, json!({})).await.unwrap();
    until("the Secret is back", async || plane.api.get(&secret).await.unwrap().is_some()).await;

    let account = saved.api.user().await.unwrap();
    admin
        .api
        .delete(&Resource::SERVICE_ACCOUNTS.object("accessrequests", account.rsplit(':').next().unwrap()), json!({}))
        .await
        .unwrap();
    until("the deleted account's token is refused", async || !saved.may_list(Resource::CONFIG_MAPS, "").await).await;
    let reissued = plane.granted("reader").await;
    assert!(reissued.may_list(Resource::CONFIG_MAPS, "").await);
    assert_says(succeeds(&mut kubectl).await, "kube-root-ca.crt");

    plane.delete(Kind::AccessRequest, "reader").await;
    plane.gone(Kind::AccessRequest, "reader").await;
    assert!(!reissued.may_list(Resource::CONFIG_MAPS, "").await);
    assert_says(fails(&mut kubectl).await, "no AccessRequest named reader");
}

#[tokio::test]
async fn the_worker_ends_a_grant_on_time_with_the_granter_the_plane_and_the_bus_all_away() {
    let (berth, plane) = Berth::up("").await;
    berth.request("mine --purpose dev").await;
    // A round proves nothing if its grant expires before the three processes have been killed. On a slow machine the
    // test then tries a longer TTL.
    for ttl in ["10s", "40s", "160s"] {
        let name = format!("for-{ttl}");
        plane.apply(with_ttl(&name, ttl)).await;
        let kubeconfig = berth.command(&format!("kubeconfig {name}")).output().await.unwrap();
        if !kubeconfig.status.success() {
            continue;
        }
        let brief = Plane::of(&String::from_utf8_lossy(&kubeconfig.stdout)).await;
        for process in ["access-granter", "platform-apiserver", "nats"] {
            berth.kill(process).await;
        }
        let outlived_the_others = brief.may_list(Resource::CONFIG_MAPS, "").await;
        until("it is revoked", async || !brief.may_list(Resource::CONFIG_MAPS, "").await).await;
        berth.ok("up").await;
        plane.gone(Kind::AccessRequest, &name).await;
        if outlived_the_others {
            return;
        }
    }
    panic!("every grant ended before the others were away");
}

#[tokio::test]
async fn no_credential_is_in_the_bus_a_log_or_a_command_line() {
    let berth = Berth::unstarted();
    succeeds(berth.command("up --plane tenant").env("BERTH_LOG", "trace")).await;
    let (plane, tenant) = (berth.plane("platform").await, berth.plane("tenant").await);
    StandIn::install(&berth, &plane, "quick").await;
    berth.ok("user add team").await;
    berth.file("tenant.kubeconfig", tenant.kubeconfig());
    berth.ok("import lent --kubeconfig tenant.kubeconfig --purpose shared").await;
    let mut logins = Vec::new();
    for arguments in ["a --purpose dev", "b --purpose quick --plane tenant", "c --purpose shared"] {
        logins.push(berth.request(arguments).await.login);
    }
    let stored = plane.api.list(&Resource::SECRETS.within("")).await.unwrap();
    logins.extend(
        stored.iter().filter_map(|secret| Login::parse(secret_entries(secret).0.get("kubeconfig")?.as_bytes()).ok()),
    );
    let files =
        ["kubeconfig", "planes/tenant/kubeconfig", "users/team/kubeconfig", "services/watcher-platform/kubeconfig"];
    logins.extend(files.map(|file| Login::parse(berth.read(file).as_bytes()).unwrap()));
    assert_eq!(logins.len(), 12);
    berth.ok("release b --plane tenant").await;

    // Search for each secret as plain text, and in each of the three alignments that it can have inside base64.
    let mut secrets: Vec<String> = logins
        .into_iter()
        .flat_map(|login| login.token.into_iter().chain(login.certificate.map(|(_, key)| key)))
        .collect();
    secrets = secrets
        .iter()
        .map(|secret| secret.lines().nth(2).unwrap_or(&secret[secret.len() - 48..])[..48].into())
        .collect();
    let contexts =
        [walk(&berth.folder.join("services")), walk(&berth.folder.join("users")), vec![berth.folder.join("bus.json")]]
            .concat();
    secrets.extend(
        contexts
            .iter()
            .filter(|file| file.ends_with("bus.json"))
            .map(|file| berth_bus::Context::read(file).unwrap().password),
    );
    let encoded =
        |secret: &String| [0, 1, 2].map(|skip| data_encoding::BASE64.encode(&secret.as_bytes()[skip..skip + 30]));
    let needles: Vec<String> = secrets.iter().flat_map(encoded).chain(secrets.clone()).collect();
    let holds_one = |file: &std::path::Path| {
        let contents = String::from_utf8_lossy(&std::fs::read(file).unwrap_or_default()).into_owned();
        needles.iter().any(|needle| contents.contains(needle))
    };
    assert!(
        holds_one(&berth.folder.join("kubeconfig")) && holds_one(&berth.folder.join("bus.json")),
        "the search cannot find anything"
    );

    let logs =
        walk(&berth.folder).into_iter().filter(|file| file.extension().is_some_and(|extension| extension == "log"));
    let commands = processes_in(berth.scratch.path()).into_iter().map(|pid| format!("/proc/{pid}/cmdline").into());
    for file in walk(&berth.folder.join("nats")).into_iter().chain(logs).chain(commands) {
        assert!(!holds_one(&file), "{} holds a credential", file.display());
    }
}
