#!/usr/bin/env bash
# Installs the programs that Berth runs into a cache folder, without root.
#
#   deploy/install-tools.sh [PROGRAM]...
#
# The name kubernetes-1.NN stands for a further release's servers, and nats-oldest
# and nats-newest for a second NATS server, in the subfolder of that name.
# A suitable program on PATH is used as it is. A missing or outdated one comes from a
# package manager (apt, micromamba) or, failing that, from its makers' release,
# checked against their published checksum. Prints the folder on stdout.
set -euo pipefail

readonly OLDEST_NATS=2.10.27 ETCD_VERSION=3.5.21 JQ_VERSION=1.7.1 PROMETHEUS_VERSION=2.53.3
readonly HELM_VERSION=4.3.0 COMPOSE_VERSION=2.40.3 ACTIONLINT_VERSION=1.7.7
kubernetes_version=1.34.3 nats_version=2.15.1 nats_suite=unstable
# The oldest releases that their makers still fix. Berth also works with older ones, which `provide` falls back to.
least_nats=2.14 least_helm=4.0
tools=$(realpath -m "${BERTH_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/berth/tools}")

say() { printf '%s\n' "$*" >&2; }

architecture() {
  case $(uname -m) in
    x86_64) echo amd64 ;;
    aarch64 | arm64) echo arm64 ;;
    *) return 1 ;;
  esac
}

# suitable PROGRAM FILE: the file runs, and is new enough.
suitable() {
  local least=0.0 flags=(--version) found
  case $1 in
    nats-server) least=$least_nats ;;
    etcd) least=3.5 ;;
    kube-* | kubelet) least=1.33 ;;
    kubeadm) least=1.33 flags=(version --output=short) ;;
    # Compose checks this version, which conda-forge's build does not print.
    docker-buildx) least=0.17 flags=(version) ;;
    # It goes into an image that has no libraries.
    busybox) "$2" true 2>/dev/null && ! ldd "$2" &>/dev/null && return || return 1 ;;
    kubectl) least=1.32 flags=(version --client) ;;
    helm) least=$least_helm flags=(version --short) ;;
    # Some builds print no version number, so it must know a flag that version 1 lacks.
    docker-compose) [[ $("$2" up --help 2>/dev/null) == *--wait-timeout* ]] && return || return 1 ;;
  esac
  found=$("$2" "${flags[@]}" 2>/dev/null | grep -oE '[0-9]+\.[0-9]+' | sed -n 1p) || return 1
  [[ $(printf '%s\n' "$least" "$found" | sort -V | sed -n 1p) == "$least" ]]
}

# Debian 12's own NATS and etcd are too old. Later suites' run on it, so they are
# read from a private source list and unpacked, which changes nothing outside.
from_apt() {
  local package mirror suite=trixie keyring=/usr/share/keyrings/debian-archive-keyring.gpg
  case $1 in
    nats-server) package=$1 suite=$nats_suite ;;
    shellcheck | prometheus | promtool) package=$1 ;;
    etcd) package=etcd-server ;;
    busybox) package=busybox-static ;;
    docker-buildx) package=$1 suite=unstable ;;
    *) return 1 ;;
  esac
  command -v apt-get >/dev/null && [[ -r $keyring ]] || return 1
  mirror=$(grep -rhsE '^(deb|URIs:) ' /etc/apt/sources.list /etc/apt/sources.list.d |
    grep -oE 'https?://[^ ]+/debian/?( |$)' | sed -n 1p) || true
  [[ -n $mirror ]] || return 1
  local apt=$scratch/apt-$suite
  local options=(-qq -o "Dir::Etc::SourceList=$apt/sources.list" -o Dir::Etc::SourceParts=/dev/null
    -o "Dir::State::Lists=$apt/lists" -o "Dir::Cache=$apt/cache" -o "APT::Sandbox::User=$(id -un)"
    -o Acquire::Languages=none)
  if [[ ! -d $apt ]]; then
    mkdir -p "$apt/lists/partial" "$apt/cache"
    echo "deb [signed-by=$keyring] $mirror $suite main" >"$apt/sources.list"
    apt-get "${options[@]}" update >&2 || return 1
  fi
  (cd "$apt" && apt-get "${options[@]}" download "$package" >&2) &&
    dpkg-deb -x "$apt/${package}_"*.deb "$apt/files" &&
    install "$(find "$apt/files/usr" -type f \( -path "*bin/$1" -o -path "*cli-plugins/$1" \))" "$staging/$1"
}

# conda-forge's etcd is 3.4, which lacks watch progress requests, so it is not used.
from_conda() {
  local package
  case $1 in
    kube-* | kubelet | kubeadm) package=kubernetes-server=${kubernetes_version%.*} ;;
    kubectl) package=kubernetes-client=${kubernetes_version%.*} ;;
    helm) package=kubernetes-helm=${HELM_VERSION%%.*} ;;
    docker-compose | coredns | shellcheck | actionlint | jq) package=$1 ;;
    *) return 1 ;;
  esac
  command -v micromamba >/dev/null || return 1
  local prefix=$tools/.packages/${package/=/-}
  [[ -d $prefix/conda-meta ]] ||
    MAMBA_ROOT_PREFIX=$scratch/mamba micromamba create -qy --always-copy -p "$prefix" \
      --override-channels -c conda-forge "$package" >&2 || return 1
  ln -sf "$(find "$prefix" -name "$1" \( -type f -o -type l \) -executable | sed -n 1p)" "$staging/$1"
}

# download URL CHECKSUMS-URL: fetches into the scratch folder and prints the file's path.
download() {
  local file=$scratch/${1##*/} sum
  curl -fsSL --retry 2 -o "$file" "$1" && curl -fsSL --retry 2 -o "$file.sums" "$2" || return 1
  sum=$(sha256sum "$file") || return 1
  if ! grep -q "^${sum%% *}" "$file.sums"; then
    say "✗ $1 does not match its published checksum"
    return 1
  fi
  echo "$file"
}

from_makers() {
  local arch base url sums file strip=1
  arch=$(architecture) || return 1
  case $1 in
    nats-server)
      base=https://github.com/nats-io/nats-server/releases/download/v$nats_version
      url=$base/nats-server-v$nats_version-linux-$arch.tar.gz sums=$base/SHA256SUMS
      ;;
    etcd)
      base=https://github.com/etcd-io/etcd/releases/download/v$ETCD_VERSION
      url=$base/etcd-v$ETCD_VERSION-linux-$arch.tar.gz sums=$base/SHA256SUMS
      ;;
    kube*) url=https://dl.k8s.io/release/v$kubernetes_version/bin/linux/$arch/$1 sums=$url.sha256 ;;
    helm) url=https://get.helm.sh/helm-v$HELM_VERSION-linux-$arch.tar.gz sums=$url.sha256sum ;;
    prometheus | promtool)
      base=https://github.com/prometheus/prometheus/releases/download/v$PROMETHEUS_VERSION
      url=$base/prometheus-$PROMETHEUS_VERSION.linux-$arch.tar.gz sums=$base/sha256sums.txt
      ;;
    jq)
      base=https://github.com/jqlang/jq/releases/download/jq-$JQ_VERSION
      url=$base/jq-linux-$arch sums=$base/sha256sum.txt
      ;;
    actionlint)
      base=https://github.com/rhysd/actionlint/releases/download/v$ACTIONLINT_VERSION/actionlint_$ACTIONLINT_VERSION
      url=${base}_linux_$arch.tar.gz sums=${base}_checksums.txt strip=0
      ;;
    docker-compose)
      url=https://github.com/docker/compose/releases/download/v$COMPOSE_VERSION/$1-linux-$(uname -m)
      sums=$url.sha256
      ;;
    *) return 1 ;;
  esac
  file=$(download "$url" "$sums") || return 1
  if [[ $file == *.tar.gz ]]; then
    mkdir -p "$scratch/$1" && tar --no-same-owner -xzf "$file" -C "$scratch/$1" --strip-components="$strip" || return 1
    file=$scratch/$1/$1
  fi
  install "$file" "$staging/$1"
}

# Whether a suitable program is in the tools folder, or on PATH and now linked from there.
is_present() {
  local on_path
  suitable "$1" "$tools/$1" && return
  [[ -z ${exact:-} ]] && on_path=$(command -v "$1") && suitable "$1" "$on_path" && ln -sf "$on_path" "$tools/$1"
}

provide() {
  local source
  is_present "$1" && return
  say "► installing $1 into $tools"
  mkdir -p "$staging"
  for source in from_apt from_conda from_makers; do
    "$source" "$1" && suitable "$1" "$staging/$1" && mv -f "$staging/$1" "$tools/$1" && return
    rm -f "$staging/$1"
  done
  if [[ -z ${exact:-} ]] && least_nats=${OLDEST_NATS%.*} least_helm=3.0 is_present "$1"; then
    say "◎ could not install a newer $1. The one in $tools works, but its makers do not fix it any more."
    return
  fi
  say "✗ could not install $1. Put it on PATH or in $tools, then try again."
  return 1
}

# A further release goes into a folder of its own, where the local driver looks for it.
provide_release() {
  local exact=1 tools=$tools/kubernetes/$1 kubernetes_version=$1.0
  mkdir -p "$tools"
  provide kube-apiserver
  provide kube-controller-manager
  provide kube-scheduler
}

provide_newest_nats() {
  local exact=1 tools=$tools/nats-newest
  mkdir -p "$tools"
  provide nats-server
}

provide_oldest_nats() {
  local exact=1 tools=$tools/nats-oldest nats_suite=trixie nats_version=$OLDEST_NATS least_nats=${OLDEST_NATS%.*}
  mkdir -p "$tools"
  provide nats-server
}

if [[ $(uname -s) != Linux ]]; then
  say "✗ Kubernetes' servers are released for Linux only. Elsewhere, use: docker compose up"
  exit 1
fi
mkdir -p "$tools"
scratch=$(mktemp -d)
# On the tools' file system, so that a program is replaced in one step, even while it runs.
staging=$tools/.staging.$$
trap 'rm -rf "$scratch" "$staging"' EXIT
(($#)) || set -- nats-server etcd kube-apiserver kube-controller-manager kube-scheduler kubectl
for program; do
  case $program in
    kubernetes-1.[0-9][0-9]) provide_release "${program#*-}" ;;
    nats-newest) provide_newest_nats ;;
    nats-oldest) provide_oldest_nats ;;
    nats-server | etcd | kube-apiserver | kube-controller-manager | kube-scheduler | kubectl | helm | jq | docker-compose | shellcheck | actionlint) provide "$program" ;;
    # For the image, its stand-ins, the tests and the benchmark.
    kube-proxy | kubelet | kubeadm | coredns | docker-buildx | busybox | prometheus | promtool) provide "$program" ;;
    *) say "✗ unknown program: $program" && exit 64 ;;
  esac
done
echo "$tools"
