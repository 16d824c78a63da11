#!/usr/bin/env bash
# The chaos scenario at length, with the time limit that the tests leave out. docs/faults.md describes it.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=$(deploy/install-tools.sh nats-server nats-oldest etcd kube-apiserver kube-controller-manager)
# For the clusters with nodes.
export BERTH_TEST_DOCKER=1
cargo build --locked --release --package berth --package berth-tests
cargo test --locked --workspace --test scenarios --no-run

target=$(realpath "${CARGO_TARGET_DIR:-target}")
export BERTH_PROGRAM=${BERTH_PROGRAM:-$target/release/berth} BERTH_CHAOS_KEEP=$target/chaos BERTH_CHAOS_QUIET=60
export BERTH_CHAOS_SEEDS=${SEEDS:-1,2,3,4,5} BERTH_CHAOS_FAULTS=${FAULTS:-100}
# Its disks are mounts, which any user may make in a namespace of their own.
isolated=(unshare --mount)
((EUID == 0)) || isolated+=(--map-root-user)

for nats in ${NATS:-standard oldest}; do
  case $nats in
    standard | newest) export BERTH_CHAOS_NATS=$tools/nats-server ;;
    oldest) export BERTH_CHAOS_NATS=$tools/nats-oldest/nats-server ;;
    *) echo "✗ NATS must be standard or oldest, not $nats" >&2 && exit 64 ;;
  esac
  "${isolated[@]}" cargo test --locked --workspace --test scenarios -- chaos:: --nocapture
done
