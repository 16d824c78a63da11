//! Kubeconfigs as people have them: merged, with files and plugins, with old certificates, and behind proxies.

use berth_tests::*;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    process::Command,
};

#[tokio::test]
async fn issued_kubeconfigs_merge_and_release_leaves_the_users_own_entries() {
    let (berth, plane) = Berth::shared("").await;
    StandIn::install(&berth, &plane, "quick").await;
    let kubectl = async |files: &str, arguments: &str| {
        succeeds(tool("kubectl").env("KUBECONFIG", files).current_dir(berth.scratch.path()).args(arguments.split(' ')))
            .await
    };
    for name in ["a", "b"] {
        berth.file(name, berth.ok(&format!("request {name} --purpose quick")).await);
    }
    assert_eq!(kubectl("a:b", "config get-contexts -o name").await, "a.default.platform\nb.default.platform\n");

    berth.file("own", plane.login.to_yaml("plane", "admin"));
    let before = kubectl("own", "config view --raw").await;
    for command in
        ["request a --purpose quick --merge", "request a --purpose quick --merge", "kubeconfig b --exec --merge"]
    {
        assert_eq!(succeeds(berth.command(command).env("KUBECONFIG", "missing:own")).await, "");
    }
    assert_eq!(kubectl("own", "config current-context").await, "plane\n");
    // The context's new name is also that of the user's own entry under `users`, which a release must not remove.
    kubectl("own", "config rename-context b.default.platform admin").await;
    for (name, context) in [("a", "a.default.platform"), ("b", "admin")] {
        assert_says(kubectl("own", &format!("auth whoami --context {context}")).await, "accessrequests");
        // With no state folder, the command also uses the files in KUBECONFIG to reach the plane.
        succeeds(berth.command(&format!("release {name} --dir none")).env("KUBECONFIG", "missing:own:a")).await;
    }
    assert_eq!(kubectl("own", "config view --raw").await, before);
}

/// Starts a CONNECT proxy that connects to `server` whichever host is asked for, and returns the proxy's URL.
async fn proxy_to(server: &str) -> String {
    let (listener, server) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), server.replace("https://", ""));
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (mut client, server) = (BufReader::new(client), server.clone());
            tokio::spawn(async move {
                while client.read_line(&mut String::new()).await? > "\r\n".len() {}
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await
            });
        }
    });
    url
}

#[tokio::test]
async fn a_vendors_kubeconfig_is_imported_whatever_it_names() {
    let (berth, plane) = Berth::up("").await;
    let Login { server, ca, .. } = plane.login.clone();
    berth.file("vendor/ca.crt", ca.unwrap());
    berth.file(
        "vendor/ca.key",
        text(&serde_json::from_str::<Value>(&berth.read("planes/platform/server/ca.json")).unwrap()["key"]),
    );
    // Without extensions, OpenSSL before 3.2 signs an X.509 v1 certificate.
    let sign = "openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout old.key -subj /O=system:masters/CN=old \
                | openssl x509 -req -CA ca.crt -CAkey ca.key -set_serial 1 -out old.crt";
    succeeds(Command::new("sh").args(["-c", sign]).current_dir(berth.scratch.path().join("vendor"))).await;
    plane.apply(core("ServiceAccount", "vendor")).await;
    plane.apply(super::binding("cluster-admin", "", ("User", "system:serviceaccount:default:vendor"))).await;
    let token = plane.kubectl("create token vendor --duration 10m").await.trim().to_owned();
    let version = "client.authentication.k8s.io/v1";
    let printed = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}}).to_string();

    let (direct, proxy) = (json!({"server": server, "certificate-authority": "ca.crt"}), proxy_to(&server).await);
    let hidden = |proxy: &str| json!({"server": "https://hidden.invalid", "tls-server-name": "localhost", "certificate-authority": "ca.crt", "proxy-url": proxy});
    let old = json!({"client-certificate": "old.crt", "client-key": "old.key"});
    let plugin =
        json!({"exec": {"apiVersion": version, "command": "echo", "args": [printed], "interactiveMode": "Never"}});
    // Nothing listens on port 1, so a call to loopback fails if it is proxied.
    for (name, cluster, user, environment) in [
        ("old", direct.clone(), old.clone(), "http://127.0.0.1:1"),
        ("plugin", direct.clone(), plugin, "http://127.0.0.1:1"),
        ("brief", direct, json!({"token": token}), ""),
        ("by-field", hidden(&proxy), old.clone(), ""),
        ("by-variable", hidden(""), old, &proxy),
    ] {
        let contexts = [
            json!({"name": "other", "context": {"cluster": "none"}}),
            json!({"name": name, "context": {"cluster": "c", "user": "u"}}),
        ];
        let config = json!({"current-context": "other", "contexts": contexts, "clusters": [{"name": "c", "cluster": cluster}], "users": [{"name": "u", "user": user}]});
        berth.file("vendor/config", config.to_string());
        let mut import =
            berth.command(&format!("import {name} --kubeconfig vendor/config --context {name} --timeout 3m"));
        succeeds(import.env("HTTPS_PROXY", environment).env_remove("NO_PROXY").env_remove("no_proxy")).await;
    }

    let own_accounts = async || {
        plane
            .all(Resource::SERVICE_ACCOUNTS, "kube-system")
            .await
            .into_iter()
            .filter(|account| names(std::slice::from_ref(account))[0].starts_with("berth-import-"))
            .collect::<Vec<_>>()
    };
    assert_eq!(own_accounts().await.len(), 2);
    plane.api.delete(&Resource::SERVICE_ACCOUNTS.object("default", "vendor"), json!({})).await.unwrap();
    plane.delete(Kind::Cluster, "clusters/plugin").await;
    until("its account is removed", async || own_accounts().await.len() == 1).await;
    plane.phase(Kind::Cluster, "clusters/brief", "Ready").await;
    plane
        .api
        .delete(&Resource::SERVICE_ACCOUNTS.object("kube-system", names(&own_accounts().await)[0]), json!({}))
        .await
        .unwrap();
    plane.await_message(Kind::Cluster, "clusters/brief", "import it again").await;
}
