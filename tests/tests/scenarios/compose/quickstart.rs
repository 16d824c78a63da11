//! The README's first example, from the image's build to an application that answers.

use berth_tests::*;

use super::project::Project;

/// Checks that the upstream kube-apiserver has a file capability, and that BuildKit copies it. If either were not so on
/// this machine, a Dockerfile that fails for every user would pass the test.
async fn assert_the_build_is_as_users_have_it() {
    let dockerfile = std::fs::read_to_string(root().join("deploy/Dockerfile")).unwrap();
    let original = dockerfile.lines().find(|line| line.ends_with(" AS apiserver")).unwrap();
    let naive = format!("{original}\nFROM debian:trixie-slim\nCOPY --from=apiserver /usr/local/bin/kube-apiserver /\n");
    let image = docker_with(&["build", "--quiet", "-"], &naive).await;
    let mut run = tokio::process::Command::new("docker");
    let refusal = fails(run.args(["run", "--rm", "--cap-drop=ALL", &image, "/kube-apiserver", "--version"])).await;
    docker(&["image", "rm", &image]);
    assert_says(refusal, "operation not permitted");
}

#[tokio::test]
async fn one_published_event_gives_a_cluster_where_an_application_answers() {
    let Some(_) = image().await else { return };
    assert_the_build_is_as_users_have_it().await;
    let project = Project::new();
    let berth = &project.berth;
    project.run("up --wait").await;
    let plane = Plane::of(&berth.read("kubeconfig")).await;
    let purposes = &plane.phase(Kind::SchedulerConfig, "default", "Active").await["spec"]["purposeMappings"];
    let profiles = ["dev", "shared", "api"].map(|name| text(&purposes[name]["template"]["spec"]["profile"]));
    assert_eq!(profiles, ["docker-node", "docker-node", "docker"]);

    let mut publish = project.command("exec -T plane berth publish -f -");
    publish.stdin(std::fs::File::open(root().join("examples/quickstart.yaml")).unwrap());
    succeeds(&mut publish.into()).await;
    plane.granted("quickstart").await;
    let cluster = Plane::of(&project.run("exec -T plane berth request quickstart --purpose dev").await).await;
    // Load the image by hand, because the node cannot reach a registry where the tests run.
    berth.ok(&format!("load quickstart {BUSYBOX}")).await;
    cluster.deploy_hello().await;
    assert_says(cluster.exec_until_ok("deploy/hello", "wget -T 3 -qO- http://hello").await, "Hello from hello-");
    await_page(&plane.published("quickstart", "http").await, "Hello from hello-").await;

    // The node shares a network with the worker and can reach it. The node's pods can reach neither the worker nor the
    // bus.
    let identity = plane.identity("quickstart").await;
    let address = async |service: &str, network: &str| {
        let format =
            format!("--format={{{{(index .NetworkSettings.Networks \"{}_{network}\").IPAddress}}}}", project.name());
        docker_with(&["inspect", &format, project.run(&format!("ps --quiet {service}")).await.trim()], "").await
    };
    let (worker, bus) = (address("provider", "clusters").await, address("nats", "default").await);
    docker_with(&["exec", &format!("berth-{identity}"), "bash", "-c", &format!(": <>/dev/tcp/{worker}/8080")], "")
        .await;
    for target in [format!("{worker} 8080"), format!("{bus} 4222")] {
        let refusal = cluster.exec("deploy/hello", &format!("nc -w 30 {target} </dev/null")).await.unwrap_err();
        assert_says(refusal, "No route to host");
    }

    project.run("run --rm purge --yes").await;
    assert_eq!([project.docker_objects(), docker_objects(&identity).await.concat()].concat(), [""; 0]);
}
