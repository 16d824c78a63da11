//! Reads the logs of a cluster's programs from its containers.

use std::collections::BTreeMap;

use berth_host::container::{FOLDER, NODE_LOGS};
use berth_kube::node_agent::node_name;

use super::engine;
use crate::drivers::driver::LOG_BYTES;

pub(super) async fn read(identity: &str, nodes: u32) -> anyhow::Result<BTreeMap<String, Vec<u8>>> {
    let servers = ["etcd", "apiserver", "controller-manager"].into_iter().chain((nodes > 0).then_some("scheduler"));
    let mut files: Vec<_> = servers.map(|server| (server.to_owned(), 1, format!("{FOLDER}/{server}.log"))).collect();
    for number in 1..=nodes {
        files.extend(
            ["kubelet", "containerd"].map(|program| {
                (format!("{program}-{}", node_name(number)), number, format!("{NODE_LOGS}/{program}.log"))
            }),
        );
    }
    let (docker, bytes_per_log, mut logs) =
        (engine::connect().await?, (LOG_BYTES / files.len()).to_string(), BTreeMap::new());
    for (name, number, file) in files {
        logs.insert(
            name,
            engine::exec(
                &docker,
                &engine::container_name(identity, number),
                &["tail", "--bytes", &bytes_per_log, &file],
            )
            .await?,
        );
    }
    Ok(logs)
}
