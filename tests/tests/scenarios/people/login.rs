//! Two people and a pipeline log in, work in one namespace, and are kept apart.

use std::{net::TcpListener, process::Stdio};

use berth_host::{Authority, files, free_port};
use berth_kube::web;
use berth_tests::*;
use http::Request;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::binding;

/// A company's OIDC issuer. It runs `oidc-provider-mock`, which logs in any user name without a password.
struct Company {
    url: String,
    ca: String,
    _server: Child,
}

impl Company {
    async fn start(berth: &Berth, mut python: Command) -> Self {
        let authority = Authority::open(&berth.scratch.path().join("ca")).unwrap();
        authority.server(&[]).unwrap().keep(&berth.scratch.path().join("issuer")).unwrap();
        let port = free_port([127, 0, 0, 1].into()).unwrap();
        let script = format!(
            "import oidc_provider_mock as m; m.app().run(port={port}, ssl_context=('issuer.crt', 'issuer.key'))"
        );
        let server = python
            .args(["-c", &script])
            .current_dir(berth.scratch.path())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let company = Self { url: format!("https://127.0.0.1:{port}"), ca: authority.certificate, _server: server };
        eventually("the issuer serves", async || {
            web::send(Request::get(&company.url).body(vec![]).unwrap(), Some(&company.ca)).await
        })
        .await;
        company
    }

    /// Runs `berth login`, and makes the requests that the user's browser would.
    async fn log_in(&self, berth: &Berth, user: &str, groups: &[&str]) {
        let send = async |request: http::request::Builder, content_type, body: String| {
            web::send(request.header("Content-Type", content_type).body(body.into()).unwrap(), Some(&self.ca))
                .await
                .unwrap()
        };
        send(
            Request::put(format!("{}/users/{user}", self.url)),
            "application/json",
            json!({"groups": groups}).to_string(),
        )
        .await;
        let mut login = login(berth, user, "--client-secret any")
            .env("BROWSER", "true")
            .stderr(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(login.stderr.take().unwrap()).lines();
        let line = in_time(lines.next_line()).await.unwrap().unwrap();
        assert_says(&line, "code_challenge=");
        let form = send(
            Request::post(line.rsplit(' ').next().unwrap()),
            "application/x-www-form-urlencoded",
            format!("sub={user}"),
        )
        .await;
        assert!(form.status().is_redirection(), "{}", String::from_utf8_lossy(form.body()));
        // Ignore an error, because `berth login` may exit before it has answered this redirect.
        let _ = web::send(Request::get(form.headers()["location"].to_str().unwrap()).body(vec![]).unwrap(), None).await;
        assert_says(in_time(lines.next_line()).await.unwrap().unwrap(), &format!("logged in as {user}"));
        assert!(login.wait().await.unwrap().success());
    }
}

/// A `berth` command that runs as this user, with a state folder that holds only their login.
fn by(berth: &Berth, user: &str, arguments: &str) -> Command {
    let mut command = berth.command(arguments);
    command.env("BERTH_DIR", berth.scratch.path().join(user));
    command
}

fn login(berth: &Berth, user: &str, flags: &str) -> Command {
    let plane = berth.login("nobody");
    berth.file("plane.crt", plane.ca.unwrap());
    by(
        berth,
        user,
        &format!("login --server {} --certificate-authority plane.crt --namespace team {flags}", plane.server),
    )
}

#[tokio::test]
async fn people_and_pipelines_log_in_and_none_gets_at_anothers_credential() {
    let Some(python) = python() else { return };
    let (berth, pipelines) = (Berth::unstarted(), Issuer::serve(TcpListener::bind("127.0.0.1:0").unwrap()));
    let company = Company::start(&berth, python).await;
    let issuer = |url: &str, ca: &str, rules: Value| {
        json!({
            "issuer": {"url": url, "certificateAuthority": ca, "audiences": ["berth"]},
            "claimMappings": {"username": {"claim": "sub", "prefix": ""}, "groups": {"claim": "groups", "prefix": ""}},
            "claimValidationRules": rules,
        })
    };
    let only_ours = json!([{"expression": "claims.?repository.orValue('our/shop') == 'our/shop'", "message": "it is not our repository"}]);
    let jwt = [issuer(&company.url, &company.ca, json!([])), issuer(&pipelines.url, &pipelines.ca, only_ours)];
    let config = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AuthenticationConfiguration", "jwt": jwt});
    files::write_json(&berth.folder.join("authentication.yaml"), &config).unwrap();
    berth.ok("up").await;
    let plane = berth.plane("platform").await;
    StandIn::install(&berth, &plane, "quick").await;
    // Bob also has a bus user, which is the same person.
    berth.ok("user add bob --namespace team").await;
    plane
        .apply_all([
            binding("berth:requester", "team", ("Group", "devs")),
            binding("berth:approver", "", ("Group", "sre")),
        ])
        .await;
    company.log_in(&berth, "alice", &["devs"]).await;
    company.log_in(&berth, "bob", &["devs", "sre"]).await;

    let alices = owners_are_kept_apart(&berth, &plane).await;
    let break_glass = break_glass(&berth, &plane).await;
    pipelines_are_told_why(&berth, &pipelines).await;
    succeeds(&mut login(&berth, "dora", &format!("--device --issuer {}", pipelines.url))).await;
    assert_says(succeeds(&mut by(&berth, "dora", "whoami")).await, "refreshed");
    succeeds(&mut by(&berth, "dora", "logout")).await;
    assert_says(fails(&mut by(&berth, "dora", "whoami")).await, "berth login");

    assert_says(berth.ok("user list").await, "alice");
    assert_says(berth.ok("user remove alice --revoke").await, "mine");
    for cluster in [alices, break_glass] {
        assert!(!cluster.may_list(Resource::CONFIG_MAPS, "default").await);
    }
    succeeds(&mut by(&berth, "bob", "release mine --force")).await;
    let has = async |user: &str, action: &str| {
        let log = berth.ok(&format!("audit --user {user} --since 2020-01-01 -o json")).await;
        log.lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .any(|entry| entry["action"] == action && entry["by"] == user)
    };
    for (user, action) in
        [("alice", "granted"), ("alice", "fetched"), ("bob", "fetched"), ("bob", "approved"), ("bob", "released")]
    {
        until(&format!("the log says that {user} has {action}"), async || has(user, action).await).await;
    }
}

/// Returns Alice's cluster.
async fn owners_are_kept_apart(berth: &Berth, plane: &Plane) -> Plane {
    let alices = Plane::of(&succeeds(&mut by(berth, "alice", "request mine --purpose quick --ttl 1d")).await).await;
    assert!(alices.may_list(Resource::CONFIG_MAPS, "default").await);
    let bus = format!("--bus={}", berth.folder.join("users/bob/bus.json").display());
    for route in [&[][..], &[&bus]] {
        for (command, cause) in [
            ("request mine --purpose quick", "belongs to alice"),
            ("release mine", "belongs to alice"),
            ("extend mine --by 1h", "belongs to alice"),
            ("kubeconfig mine", "for alice alone"),
        ] {
            assert_says(fails(by(berth, "bob", command).args(route)).await, cause);
        }
        assert_says(succeeds(by(berth, "bob", "get requests").args(route)).await, "alice");
        assert_says(succeeds(by(berth, "bob", "explain request/mine").args(route)).await, "Nothing holds it up");
        assert_says(succeeds(by(berth, "bob", "get purposes").args(route)).await, "quick");
        assert_eq!(succeeds(by(berth, "bob", "get purposes -l absent=true -o name").args(route)).await.trim(), "");
        assert_says(succeeds(by(berth, "bob", "access list").args(route)).await, "team/mine");
    }
    let bob = Api::trusting(Some(&berth.scratch.path().join("bob/login/kubeconfig"))).await.unwrap();
    let secret = &plane.get(Kind::AccessRequest, "team/mine").await.unwrap()["status"]["privateSecretRef"];
    let read = bob.get(&Resource::SECRETS.object(text(&secret["namespace"]), text(&secret["name"]))).await;
    assert!(read.unwrap_err().code() == Some(403) && plane.all(Resource::SECRETS, "team").await.is_empty());
    let (hers, take_over) = (
        Plane::path(Kind::AccessRequest, "team/mine"),
        json!({"metadata": {"annotations": {"berth.dev/requester": "bob"}}}),
    );
    for refusal in [bob.delete(&hers, json!({})).await.unwrap_err(), bob.merge(&hers, &take_over).await.unwrap_err()] {
        assert_says(refusal.to_string(), "it belongs to alice");
    }
    let (requests, own) = (
        Resource::from(Kind::AccessRequest).within("team"),
        annotated(access("team/too", "team/mine", "view"), "berth.dev/requester", "bob"),
    );
    assert_says(
        bob.create(&requests, &annotated(own.clone(), "berth.dev/groups", "admins")).await.unwrap_err().to_string(),
        "only your own groups",
    );
    bob.create(&requests, &own).await.unwrap();
    bob.create(&requests, &access("team/nameless", "team/mine", "view")).await.unwrap();
    for name in ["team/too", "team/nameless"] {
        plane.await_message(Kind::AccessRequest, name, "belongs to alice").await;
    }
    succeeds(&mut by(berth, "alice", "request mine --purpose quick --share bob")).await;
    plane.phase(Kind::AccessRequest, "team/too", "Granted").await;
    succeeds(by(berth, "bob", "kubeconfig too").arg(&bus)).await;

    // The admin's credential for Alice's cluster is private too, and is revoked if someone takes its AccessRequest
    // over.
    plane.apply(annotated(access("team/admins", "team/mine", "view"), "berth.dev/requester", "berth:admin")).await;
    let admins = plane.granted("team/admins").await;
    assert!(plane.all(Resource::SECRETS, "team").await.is_empty());
    bob.merge(&Plane::path(Kind::AccessRequest, "team/admins"), &take_over).await.unwrap();
    admins.await_refusal().await;
    plane.delete(Kind::AccessRequest, "team/admins").await;
    plane.gone(Kind::AccessRequest, "team/admins").await;
    alices
}

/// Returns Alice's access to the Cluster `prod`.
async fn break_glass(berth: &Berth, plane: &Plane) -> Plane {
    let policy = json!({"groups": ["devs"], "approverGroups": ["sre"], "approvals": 1, "roleRefs": [{"kind": "ClusterRole", "name": "view"}]});
    plane
        .apply_all([
            object(Kind::Cluster, "prod", json!({"profile": "quick", "tenancy": "Shared"})),
            object(Kind::AccessPolicy, "prod", policy),
        ])
        .await;
    let ask = async |name: &str| {
        succeeds(&mut by(
            berth,
            "alice",
            &format!("access request {name} --cluster default/prod --role view --ttl 1h"),
        ))
        .await;
        plane.await_message(Kind::AccessRequest, &format!("team/{name}"), "0 of the 1 approvals").await
    };
    ask("unwanted").await;
    succeeds(&mut by(berth, "alice", "release unwanted")).await;
    assert!(plane.get(Kind::AccessRequest, "team/unwanted").await.is_none());
    ask("debug").await;
    assert_says(succeeds(&mut by(berth, "bob", "access list --pending")).await, "team/debug");
    assert_says(berth.refuses("access approve debug --namespace team").await, "it does not count");
    let approved = chrono::Utc::now();
    succeeds(&mut by(berth, "bob", "access approve debug")).await;
    let granted = Plane::of(&succeeds(&mut by(berth, "alice", "kubeconfig debug")).await).await;
    assert!(granted.may_list(Resource::CONFIG_MAPS, "default").await);
    assert_says(fails(&mut by(berth, "bob", "kubeconfig debug")).await, "for alice alone");
    let access = plane.list(Kind::Access).await.into_iter().find(|access| access["spec"]["cluster"] == "prod").unwrap();
    let end: chrono::DateTime<chrono::Utc> = text(&access["spec"]["expiresAt"]).parse().unwrap();
    assert!(end.timestamp() >= approved.timestamp() + 3600, "the wait was taken from the grant");
    granted
}

async fn pipelines_are_told_why(berth: &Berth, issuer: &Issuer) {
    for (claims, cause) in [
        (json!({"sub": "ci", "exp": 1}), "token is expired"),
        (json!({"sub": "ci", "aud": "other"}), "expected audience"),
        (json!({"sub": "ci", "repository": "their/shop"}), "it is not our repository"),
        (json!({"sub": "berth:bus:admin"}), "are reserved"),
    ] {
        let token = issuer.sign(claims);
        assert_says(fails(login(berth, "ci", "--token-env TOKEN").env("TOKEN", &token)).await, cause);
        berth.file("refused", berth.login("nobody").with_token(token).to_yaml("plane", "ci"));
        assert_says(berth.refuses("whoami --kubeconfig refused").await, cause);
    }
    let (github, token) =
        (Proxy::to("").await, issuer.sign(json!({"sub": "ci", "repository": "our/shop", "groups": ["devs"]})));
    let answer = json!({"value": token}).to_string();
    github.answer(move |request| {
        if request.contains("&audience=berth") && request.contains("Bearer job") {
            (200, answer.clone())
        } else {
            (403, String::new())
        }
    });
    let job = [
        ("ACTIONS_ID_TOKEN_REQUEST_URL", format!("http://{}/?v=1", github.address)),
        ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "job".into()),
    ];
    succeeds(login(berth, "ci", "--github-actions").envs(job.clone())).await;
    succeeds(by(berth, "ci", "run --purpose quick -- true").envs(job)).await;
    assert!(
        walk(&berth.scratch.path().join("ci"))
            .iter()
            .all(|file| !std::fs::read_to_string(file).unwrap_or_default().contains(&token))
    );
}
