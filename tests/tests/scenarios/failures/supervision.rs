//! What the supervisor that `berth up` starts repairs by itself, and what it leaves alone.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, TcpListener},
    os::unix::net::UnixDatagram,
    path::{Path, PathBuf},
};

use berth_host::{Daemon, files, free_port, logs};
use berth_tests::*;

/// Waits until each process of these names has another pid than before.
async fn await_replaced(berth: &Berth, before: &BTreeMap<String, i32>, names: &[&str]) {
    eventually(&format!("{names:?} run again"), async || {
        let now = berth.pids().await;
        let is_replaced = |name: &&str| now.get(*name).is_some_and(|pid| *pid != before[*name]);
        if names.iter().all(is_replaced) { Ok(()) } else { Err(now) }
    })
    .await;
}

/// Waits for a whole pass of the supervisor, by killing a service and waiting for its restart.
async fn await_round(berth: &Berth) {
    let before = berth.pids().await;
    signal(before["tenancy"], Signal::KILL);
    await_replaced(berth, &before, &["tenancy"]).await;
}

/// The processes whose output goes into the state folder, which are all that Berth has started.
fn processes_of(berth: &Berth) -> Vec<PathBuf> {
    let log = |process: &PathBuf| std::fs::read_link(process.join("fd/1")).ok();
    files::entries(Path::new("/proc")).iter().filter_map(log).filter(|log| log.starts_with(&berth.folder)).collect()
}

/// Gets a token for the cluster of the request `a`, and injects `fault`. Then deletes the token's AccessRequest as soon
/// as the plane accepts that, and waits until the token is refused.
async fn assert_revoked_after(plane: &Plane, name: &str, fault: impl FnOnce()) {
    eventually("the plane answers", async || plane.try_apply(access(name, "a", "view")).await).await;
    let holder = plane.granted(name).await;
    until("the token works", async || holder.api.list(&Resource::CONFIG_MAPS.within("default")).await.is_ok()).await;
    fault();
    let path = Plane::path(Kind::AccessRequest, name);
    eventually("the request is deleted", async || plane.api.delete(&path, json!({})).await).await;
    holder.await_refusal().await;
}

#[tokio::test]
async fn a_dead_or_hung_process_does_not_leave_access_open() {
    let (berth, plane) = Berth::supervised("").await;
    let servers = berth.servers(&plane.phase(Kind::Cluster, &plane.place(request("a", "dev")).await, "Ready").await);
    let mut names: Vec<String> = berth.pids().await.into_keys().collect();
    // A controller manager exits by itself if its plane is down while it starts, so it is killed after the plane's
    // other servers. The supervisor is killed last, so that its replacement, which is suspended below, has no children.
    // The kernel would wake suspended children when their supervisor is killed.
    names.sort_by_key(|name| (name == "supervisor", name.ends_with("controller-manager")));
    for name in &names {
        let mut before = berth.pids().await;
        assert_revoked_after(&plane, name, || signal(before[name], Signal::KILL)).await;
        await_replaced(&berth, &before, &[name.as_str()]).await;
        before.insert(name.clone(), berth.pid(name).await);
        assert_eq!(berth.pids().await, before, "the death of {name} has restarted another process");
    }
    let api_server = servers.api_server.pid().unwrap();
    assert_revoked_after(&plane, "cluster", || signal(api_server, Signal::KILL)).await;

    // The supervisor hangs too, so its guard process must replace it before the others can be restarted.
    let hung = ["supervisor", "nats", "platform-etcd", "platform-controller-manager", "provider-1"];
    let (before, cluster_etcd) = (berth.pids().await, servers.etcd.pid().unwrap());
    let pids = hung.iter().map(|name| before[*name]).chain([cluster_etcd]);
    assert_revoked_after(&plane, "hung", || pids.for_each(|pid| signal(pid, Signal::STOP))).await;
    await_replaced(&berth, &before, &hung).await;
    assert_ne!(servers.etcd.pid(), Some(cluster_etcd));
    let others =
        |pids: BTreeMap<String, i32>| Vec::from_iter(pids.into_iter().filter(|(name, _)| !hung.contains(&&**name)));
    assert_eq!(others(berth.pids().await), others(before), "a process was restarted because another hung");

    let folder = berth.local_clusters().remove(0);
    for log in [berth.folder.join("logs/scheduler.log"), folder.join("etcd.log")] {
        let mut file = std::fs::File::options().append(true).open(&log).unwrap();
        let lines = format!("{}\nthe last line\n", "x".repeat(logs::LIMIT as usize));
        std::io::Write::write_all(&mut file, lines.as_bytes()).unwrap();
        until("the log is rotated", async || logs::rotated(&log).exists()).await;
        assert!(log.metadata().unwrap().len() < logs::LIMIT);
    }
    assert!(berth.ok("logs scheduler").await.contains("\nthe last line\n"));
}

#[tokio::test]
async fn the_supervisor_does_not_undo_what_a_command_has_stopped() {
    let berth = Berth::unstarted().with_supervisor();
    let flags = "up --replicas 2 --workers 2 --plane edge";
    succeeds(berth.command(flags).env("BERTH_SUPERVISE", "0")).await;
    assert_eq!(berth.process("supervisor").await, None);

    berth.ok("up").await;
    await_round(&berth).await;
    for command in ["up --replicas 1", "scale provider=1", "plane remove edge", "user add shop", "backup saved"] {
        berth.ok(command).await;
    }
    await_round(&berth).await;
    assert_eq!(processes_of(&berth).len(), berth.pids().await.len(), "{:#?}", processes_of(&berth));

    berth.ok("restore saved --yes").await;
    // A service also comes back if another program has taken its health port.
    let (before, address) = (berth.pids().await, berth.health_address("scheduler").await);
    let paused = std::fs::File::open(berth.folder.join("run")).unwrap();
    paused.lock_shared().unwrap();
    berth.kill("scheduler").await;
    let _squatter = eventually("the port is free", async || TcpListener::bind(&address)).await;
    drop(paused);
    await_replaced(&berth, &before, &["scheduler"]).await;
    assert_ne!(berth.health_address("scheduler").await, address);

    berth.ok("down").await;
    assert_eq!(processes_of(&berth), [] as [PathBuf; 0]);
}

/// A small file system in memory.
struct Disk(PathBuf);

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = std::process::Command::new(program()).arg("down").env("BERTH_DIR", &self.0).output();
        let _ = std::process::Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[tokio::test]
async fn everything_comes_back_after_a_full_disk() {
    let berth = Berth::unstarted().with_supervisor();
    files::private_dir(&berth.folder).unwrap();
    let mount = tool("mount").args(["-t", "tmpfs", "-o", "size=400m,mode=700", "full"]).arg(&berth.folder).output();
    if !mount.await.unwrap().status.success() {
        return skip("a full disk needs the right to mount");
    }
    let _disk = Disk(berth.folder.clone());
    berth.ok("up").await;
    let plane = berth.plane("platform").await;
    let servers = berth.servers(&plane.phase(Kind::Cluster, &plane.place(request("a", "dev")).await, "Ready").await);
    plane.apply(access("early", "a", "view")).await;
    let (holder, before) = (plane.granted("early").await, berth.pids().await);
    let (admin, _) = connect(&berth.folder.join("bus.json")).await;

    let ballast = berth.folder.join("ballast");
    let fill = async || {
        let file = std::fs::File::options().create(true).append(true).open(&ballast).unwrap();
        assert!(
            !tool("cat")
                .arg("/dev/zero")
                .stdout(file)
                .stderr(std::process::Stdio::null())
                .status()
                .await
                .unwrap()
                .success()
        );
    };
    let large = |name: &str| annotated(request(name, "unknown"), "example.com/filler", &"x".repeat(200_000));
    fill().await;
    // A NATS stream stops working at its first failed write, and etcd exits at its first.
    admin.publish("berth.apply.platform.admin", large("refused").to_string().into()).await.unwrap();
    admin.flush().await.unwrap();
    let (mut count, etcd) =
        (0, Daemon::new("platform-etcd", &berth.folder.join("planes/platform/server"), &berth.folder));
    until("the plane's etcd has died", async || {
        count += 1;
        let _ = plane.try_apply(large(&format!("large-{count}"))).await;
        etcd.pid().is_none()
    })
    .await;
    // These are restarted although nothing can be added to their logs.
    for name in ["supervisor", "access-granter"] {
        signal(before[name], Signal::KILL);
        await_replaced(&berth, &before, &[name]).await;
        fill().await;
    }
    servers.etcd.kill();

    files::remove(&ballast).unwrap();
    let path = Plane::path(Kind::AccessRequest, "early");
    eventually("the request is deleted", async || plane.api.delete(&path, json!({})).await).await;
    holder.await_refusal().await;
    berth.file("request.json", access("late", "a", "view").to_string());
    until("the bus takes events", async || {
        berth.command("publish -f request.json").output().await.unwrap().status.success()
    })
    .await;
    plane.granted("late").await;
    assert_eq!(berth.pids().await.len(), before.len());
}

#[tokio::test]
async fn in_the_foreground_berth_keeps_to_its_ports_and_ends_with_its_signal() {
    let berth = Berth::unstarted().with_supervisor();
    let [api, bus, cluster] = [(); 3].map(|()| free_port(Ipv4Addr::LOCALHOST.into()).unwrap());
    let flags = format!("--api-port {api} --bus-port {bus} --cluster-ports {cluster}-{cluster}");
    let squatter = TcpListener::bind((Ipv4Addr::LOCALHOST, bus)).unwrap();
    assert_says(berth.refuses(&format!("up {flags}")).await, &format!("--bus-port: cannot listen on port {bus}"));
    drop(squatter);

    let socket = berth.scratch.path().join("notify");
    let manager = UnixDatagram::bind(&socket).unwrap();
    manager.set_nonblocking(true).unwrap();
    let mut main = berth.command(&format!("up --foreground {flags}")).env("NOTIFY_SOCKET", socket).spawn().unwrap();
    let mut message = [0; 7];
    eventually("it says that it is ready", async || manager.recv(&mut message)).await;
    assert_eq!(&message, b"READY=1");
    let plane = berth.plane("platform").await;
    assert_eq!(plane.login.server, format!("https://127.0.0.1:{api}"));
    assert_says(berth.read("bus.json"), &format!("nats://127.0.0.1:{bus}"));

    let address = format!("https://127.0.0.1:{cluster}");
    assert_eq!(berth.request("a --purpose dev").await.login.server, address);
    let waiting = plane.place(request("b", "dev")).await;
    plane
        .await_message(Kind::Cluster, &waiting, &format!("every port of --cluster-ports {cluster}-{cluster} is taken"))
        .await;
    berth.ok("release a").await;
    assert_eq!(plane.phase(Kind::Cluster, &waiting, "Ready").await["status"]["apiServer"], address);

    // Ports can be moved while it runs.
    let [api, bus] = [(); 2].map(|()| free_port(Ipv4Addr::LOCALHOST.into()).unwrap());
    berth.ok(&format!("up --api-port {api} --bus-port {bus}")).await;
    assert_says(berth.read("kubeconfig") + &berth.read("bus.json"), &format!("127.0.0.1:{api}"));
    assert_says(berth.read("bus.json"), &format!("nats://127.0.0.1:{bus}"));
    assert_eq!(berth.request("b --purpose dev").await.login.server, address);

    let (before, both) = (berth.pids().await, ["supervisor", "supervisor-guard"]);
    both.iter().for_each(|name| signal(before[*name], Signal::KILL));
    await_replaced(&berth, &before, &both).await;
    signal(main.id().unwrap() as i32, Signal::TERM);
    assert!(in_time(main.wait()).await.unwrap().success());
    assert_eq!(processes_of(&berth), [] as [PathBuf; 0]);
}
