//! Notices a full disk. The kubelet does not, because its eviction thresholds are off.

use berth_host::container::DISK_FULL;

/// The free space that the node needs, in bytes. With less, a pod's sandbox or etcd's next log file, which takes 64 MB,
/// would not fit.
const MIN_FREE_BYTES: u64 = 100 << 20;

/// Fails if the node's volume has too little room for a pod to start.
pub(crate) fn check() -> anyhow::Result<()> {
    let disk = rustix::fs::statvfs("/var")?;
    let free = disk.f_bavail * disk.f_frsize;
    anyhow::ensure!(free >= MIN_FREE_BYTES, "only {} MiB are free: {DISK_FULL}", free >> 20);
    Ok(())
}
