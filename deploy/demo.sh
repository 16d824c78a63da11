#!/usr/bin/env bash
# Installs what is missing, builds and starts Berth, publishes the quick start, and uses the cluster that it gives.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=$(deploy/install-tools.sh)
cargo build --locked --package berth
programs=$(realpath "${CARGO_TARGET_DIR:-target}")/debug
state=$(realpath -m "${BERTH_DIR:-.berth}")
export PATH=$programs:$tools:$PATH

berth up
berth publish -f examples/quickstart.yaml
mkdir -p "$state/users"
kubeconfig=$state/users/quickstart.kubeconfig
(umask 077 && berth request quickstart --purpose dev >"$kubeconfig")
echo "► kubectl get namespaces" >&2
kubectl --kubeconfig "$kubeconfig" get namespaces

cat <<TEXT

That was a cluster that Berth made for examples/quickstart.yaml. To go on:

  export PATH=$(printf %q "$programs:$tools"):\$PATH BERTH_DIR=$(printf %q "$state")
  kubectl --kubeconfig $(printf %q "$kubeconfig") create namespace hello
  berth run --purpose dev -- kubectl get namespaces    # a fresh cluster for one command
  berth release quickstart                             # give the first one back

To stop:

  berth down            # keeps the data
  berth down --purge    # deletes it
TEXT
