//! `berth run` as a test suite uses it.

use berth_tests::*;
use chrono::{DateTime, TimeDelta, Utc};
use rustix::process::{Pid, kill_process_group};

#[tokio::test]
async fn an_operators_tests_run_in_four_jobs_and_the_one_that_fails_is_opened() {
    let Some(python) = python() else { return };
    let ((berth, plane), example) = (Berth::shared("").await, root().join("examples/operator"));
    let mut prepare = berth.command("run --purpose dev --name base --apply");
    succeeds(
        prepare
            .arg(example.join("crd.yaml"))
            .args(["--", "sh", "-c", r#""$0" snapshot "$BERTH_REQUEST" --name operator"#])
            .arg(program()),
    )
    .await;
    let job = async |(number, expected): (usize, &str)| {
        let mut run = berth.command(&format!(
            "run --purpose dev --snapshot operator --name job-{number} --label suite=greeter --keep-on-failure=2h --"
        ));
        run.arg(python.as_std().get_program()).args(["-B", "-m", "pytest", "-p", "no:cacheprovider"]).arg(&example);
        run.env("GREETING", expected)
            .env("KUBECTL", berth_host::find_program("kubectl").unwrap())
            .env("HOME", berth.scratch.path())
            .output()
            .await
            .unwrap()
    };
    let outputs =
        futures::future::join_all(["Hello", "Hello", "Goodbye", "Hello"].into_iter().enumerate().map(job)).await;
    assert_eq!(
        outputs.iter().map(|output| output.status.code().unwrap()).collect::<Vec<_>>(),
        [0, 0, 1, 0],
        "{outputs:?}"
    );
    let kept = plane.list(Kind::ClusterRequest).await;
    assert_eq!((names(&kept), &kept[0]["metadata"]["labels"]["suite"]), (vec!["job-2"], &json!("greeter")));
    assert!((110..=120).contains(&(expiry(&kept[0]) - Utc::now()).num_minutes()), "{}", kept[0]);
    let printed = String::from_utf8_lossy(&outputs[2].stderr);
    let command = printed.lines().last().and_then(|line| line.split_once("berth ")?.1.split_once(" > ")).unwrap().0;
    assert_says(Plane::of(&berth.ok(command).await).await.kubectl("get configmap world -o yaml").await, "Hello, world");
    let taken = berth.command("run --purpose dev --name job-2 -- true").output().await.unwrap();
    assert!(taken.status.code() == Some(125) && plane.list(Kind::ClusterRequest).await.len() == 1);
}

fn expiry(request: &Value) -> DateTime<Utc> {
    text(&request["status"]["expiresAt"]).parse().unwrap()
}

#[tokio::test]
async fn a_cancelled_run_gives_its_cluster_back_and_leaves_no_kubeconfig() {
    let (berth, plane) = Berth::shared("").await;
    let _driver = StandIn::install(&berth, &plane, "quick").await;
    let start = async |name: &str| {
        let mut run = berth.command(&format!("run --purpose quick --name {name} --keep-on-failure -- sh -c"));
        let run = run
            .arg(r#"printf %s "$KUBECONFIG" >new-$BERTH_REQUEST; mv new-$BERTH_REQUEST $BERTH_REQUEST; exec sleep 600"#)
            .process_group(0)
            .spawn()
            .unwrap();
        let file =
            eventually("the command runs", async || std::fs::read_to_string(berth.scratch.path().join(name))).await;
        (Pid::from_raw(run.id().unwrap() as i32).unwrap(), run, std::path::PathBuf::from(file))
    };
    let lease = async |name: &str| {
        annotation(&plane.get(Kind::ClusterRequest, name).await.unwrap(), "berth.dev/lease").to_owned()
    };
    let ((live_group, mut live, live_file), (group, _killed, file)) = (start("live").await, start("killed").await);
    kill_process_group(group, Signal::KILL).unwrap();
    until("its kubeconfig is gone", async || !file.exists()).await;
    assert!(expiry(&plane.get(Kind::ClusterRequest, "killed").await.unwrap()) < Utc::now() + TimeDelta::minutes(5));
    plane.patch(Kind::ClusterRequest, "killed", json!({"metadata": {"annotations": {"berth.dev/lease": "1s"}}})).await;

    let late = berth.command("run --purpose quick --ttl 10s -- sleep 11").output().await.unwrap();
    let printed = String::from_utf8_lossy(&late.stderr);
    // On a busy machine, the time can be up before the command starts.
    assert!(printed.contains("outlived its time to live") || late.status.code() == Some(125), "{printed}");
    for (flags, code) in [("--purpose nope", 125), ("--purpose quick --ttl soon", 125), ("--help", 0)] {
        assert_eq!(
            berth.command(&format!("run {flags} -- true")).output().await.unwrap().status.code(),
            Some(code),
            "{flags}"
        );
    }
    plane.gone(Kind::ClusterRequest, "killed").await;
    until("the live run renews its lease", async || lease("live").await != "4m").await;
    // A worker revokes on time even while the planes are down, so a grant must not end with the lease.
    let grant =
        plane.list(Kind::Access).await.into_iter().find(|access| access["spec"]["request"]["name"] == "live").unwrap();
    assert!(text(&grant["spec"]["expiresAt"]).parse::<DateTime<Utc>>().unwrap() > Utc::now() + TimeDelta::hours(3));
    kill_process_group(live_group, Signal::HUP).unwrap();
    assert_eq!(live.wait().await.unwrap().code(), Some(129));
    assert!(plane.get(Kind::ClusterRequest, "live").await.is_none() && !live_file.exists());
}
