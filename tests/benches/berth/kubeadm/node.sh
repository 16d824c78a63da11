#!/usr/bin/env bash
# The baseline's node. `unpack` imports images from stdin, `init` makes a cluster, and `forget` removes that
# cluster's containers from the images' volume.
set -euo pipefail

bash /berth/prepare.sh
containerd --config /berth/containerd.toml --log-level=warn &
until [[ -S /run/containerd/containerd.sock ]]; do sleep 0.05; done
export CONTAINERD_NAMESPACE=k8s.io
case $1 in
  unpack) exec ctr images import - ;;
  forget) ctr containers list --quiet | xargs --no-run-if-empty ctr containers delete; exit ;;
esac

mkdir -p /etc/cni/net.d
cat >/etc/cni/net.d/10-baseline.conflist <<'JSON'
{"cniVersion": "1.0.0", "name": "baseline", "plugins": [{"type": "ptp",
  "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.244.0.0/24"}]], "routes": [{"dst": "0.0.0.0/0"}]}}]}
JSON
# A Service's address that has no rule yet must not follow the default route.
for chain in FORWARD OUTPUT; do iptables --append "$chain" --destination 10.96.0.0/12 --jump REJECT; done

# What systemd would do: start the kubelet once kubeadm has configured it.
{
  until [[ -f /var/lib/kubelet/config.yaml && -f /etc/kubernetes/kubelet.conf ]]; do sleep 0.05; done
  exec kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf 2>/var/kubelet.log
} &
kubeadm init --config /baseline/config.yaml --skip-phases=kubelet-finalize
touch /run/initialized
wait
