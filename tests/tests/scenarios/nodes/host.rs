//! What a node must not change on its host.

use std::collections::BTreeSet;

use berth_tests::*;

/// Entries of /proc/sys that change by themselves: counters, measurements, and those of other tests' network
/// interfaces.
const VOLATILE: [&str; 16] = [
    "/random/",
    "-nr",
    "-state",
    "/nr",
    "ns_last_pid",
    "_count",
    "/quota/",
    "/tainted",
    "perf_event_max_sample_rate",
    "/veth",
    "/br-",
    "/docker0/",
    "stat_refresh",
    "/binfmt_misc",
    "/sched_domain/",
    "net/core/netdev_rss_key",
];

/// The host's sysctls with their values, its mounts and its cgroups. Docker's mounts and cgroups are included only for
/// `containers`, because other tests' containers come and go.
pub fn state(containers: &[String]) -> BTreeSet<String> {
    let lists = |folder: &str| walk(folder.as_ref()).into_iter().map(|path| path.to_string_lossy().into_owned());
    let sysctls = lists("/proc/sys").filter(|path| !VOLATILE.iter().any(|part| path.contains(part)));
    let sysctls = sysctls.filter_map(|path| Some(format!("{path} = {}", std::fs::read_to_string(&path).ok()?)));
    let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap();
    // Other programs make cgroups too. These are the names that Docker, the kubelet, containerd and the agent give.
    let could_belong_to_a_node =
        |path: &str| ["docker", "kube", "k8s", "/system/"].iter().any(|name| path.contains(name));
    let cgroups =
        lists("/sys/fs/cgroup").filter(|path| path.ends_with("/cgroup.procs") && could_belong_to_a_node(path));
    let counts = |line: &String| !line.contains("docker") || containers.iter().any(|own| line.contains(own));
    let state: BTreeSet<String> =
        sysctls.chain(mounts.lines().map(String::from).chain(cgroups).filter(counts)).collect();
    assert!(state.iter().any(|line| line.starts_with("/proc/sys/kernel/panic = ")), "no sysctls were read");
    state
}

/// The strings that identify a cluster's mounts and cgroups: its containers' ids, and then its identity.
pub async fn names_of(identity: &str) -> Vec<String> {
    let ids = run_docker(&format!("ps --quiet --no-trunc --filter=label=dev.berth.cluster={identity}")).await;
    ids.lines().chain([identity]).map(String::from).collect()
}

#[track_caller]
pub fn assert_unchanged(before: &BTreeSet<String>, after: &BTreeSet<String>) {
    assert_eq!(before.symmetric_difference(after).collect::<Vec<_>>(), [""; 0]);
}
