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
export BERTH_PROGRAM=${BERTH_PROGRAM:-$target/release/berth} BERTH_CHAOS_QUIET=60 BERTH_CHAOS_FAULTS=${FAULTS:-100}
export RESULTS=$target/chaos TOOLS=$tools
rm -rf "$RESULTS"
mkdir -p "$RESULTS"

# One seed on one NATS release.
run() {
  local nats=$1 seed=$2 isolated=(unshare --mount) server=$TOOLS/nats-server
  # Its disks are mounts, which any user may make in a namespace of their own.
  ((EUID == 0)) || isolated+=(--map-root-user)
  [[ $nats == oldest ]] && server=$TOOLS/nats-oldest/nats-server
  local name=$RESULTS/$nats-$seed
  if BERTH_CHAOS_NATS=$server BERTH_CHAOS_SEEDS=$seed BERTH_CHAOS_KEEP=$name \
    "${isolated[@]}" cargo test --locked --workspace --test scenarios -- chaos:: --nocapture >"$name.log" 2>&1; then
    echo "✔ seed $seed on the $nats NATS: $(grep '^checked.*writes' "$name.log")"
  else
    echo "✗ seed $seed on the $nats NATS: see $name.log" >&2
    return 1
  fi
}
export -f run

seeds=${SEEDS:-1,2,3,4,5} runs=()
for seed in ${seeds//,/ }; do
  for nats in ${NATS:-standard oldest}; do
    [[ $nats =~ ^(standard|newest|oldest)$ ]] || { echo "✗ NATS must be standard or oldest, not $nats" >&2 && exit 64; }
    runs+=("$nats" "$seed")
  done
done
echo "► each run writes its faults to a file in $RESULTS" >&2
printf '%s\n' "${runs[@]}" | xargs -n 2 -P "${JOBS:-1}" bash -c 'run "$@"' run
