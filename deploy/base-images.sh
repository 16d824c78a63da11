#!/usr/bin/env bash
# Prepares a machine that cannot pull images for `docker compose up`.
#
# Each base image of deploy/Dockerfile that can neither be found nor pulled gets a local stand-in under the same
# name, made from Debian's packages, the local Rust toolchain and the programs that install-tools.sh provides.
# The first two need root. `docker image rm` on a stand-in makes way for the real image.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly MARK=dev.berth.stand-in
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

say() { printf '%s\n' "$*" >&2; }

# The name of the Dockerfile's base image that starts like this.
image() { awk -v start="$1" '$1 == "FROM" && index($2, start) == 1 { print $2; exit }' deploy/Dockerfile; }

# is_needed IMAGE STAMP: there is no real image, and no stand-in with this stamp.
is_needed() {
  local stamp
  if stamp=$(docker image inspect --format "{{with .Config.Labels}}{{index . \"$MARK\"}}{{end}}" "$1" 2>/dev/null); then
    [[ -n $stamp && $stamp != "$2" ]]
  elif timeout 600 docker pull --quiet "$1" >/dev/null 2>&1; then
    return 1
  fi
}

# import FOLDER IMAGE STAMP [INSTRUCTION]
import() {
  say "► making a stand-in for $2"
  tar -C "$1" -c . | docker import --change "LABEL $MARK=$3" ${4:+--change "$4"} - "$2" >/dev/null
}

# program IMAGE-START PATH-IN-IMAGE
program() {
  local name root=$scratch/${2##*/}
  name=$(image "$1")
  is_needed "$name" 1 || return 0
  install -D "$(deploy/install-tools.sh "${2##*/}")/${2##*/}" "$root$2"
  import "$root" "$name" 1
}

# Prints the folder of a minimal Debian, making it once.
debian() {
  local mirror
  if [[ ! -d $scratch/debian ]]; then
    command -v debootstrap >/dev/null || { apt-get -qq update || true; apt-get -qqy install debootstrap; } >&2
    mirror=$(grep -rhsoE 'https?://[^ ]+/debian/?( |$)' /etc/apt/sources.list /etc/apt/sources.list.d | grep -v snapshot | sed -n 1p) || true
    debootstrap --variant=minbase bookworm "$scratch/debian" ${mirror:+"${mirror% }"} >/dev/null || return 1
    rm -rf "$scratch"/debian/var/cache/apt/archives/*.deb "$scratch"/debian/usr/share/{doc,locale,man}
  fi
  echo "$scratch/debian"
}

# The stand-in carries this machine's cargo settings, the locked crates and helm, so a build in it needs no network.
rust() {
  local root sysroot cargo=${CARGO_HOME:-$HOME/.cargo}
  root=$(debian)
  sysroot=$(rustc --print sysroot)
  cp -r /etc/hosts /etc/resolv.conf "$root/etc/"
  chroot "$root" sh -c 'apt-get -qq update && apt-get -qqy --no-install-recommends install gcc libc6-dev' >/dev/null 2>&1
  cargo fetch --locked --quiet
  mkdir -p "$root/usr/local/rust" "$root/usr/local/cargo/registry" "$root/etc/ssl/certs"
  cp -a "$sysroot/bin" "$sysroot/lib" "$root/usr/local/rust/"
  cp -a "$cargo/registry/index" "$cargo/registry/cache" "$root/usr/local/cargo/registry/"
  [[ ! -f $cargo/config.toml ]] || cp "$cargo/config.toml" "$root/usr/local/cargo/"
  cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
  install "$(deploy/install-tools.sh helm)/helm" "$root/usr/bin/"
  import "$root" "$1" "$2" 'ENV CARGO_HOME=/usr/local/cargo CARGO_NET_OFFLINE=true PATH=/usr/local/rust/bin:/usr/bin:/bin'
}

if ! docker compose version >/dev/null 2>&1; then
  plugins=${DOCKER_CONFIG:-$HOME/.docker}/cli-plugins
  mkdir -p "$plugins"
  ln -sf "$(deploy/install-tools.sh docker-compose)/docker-compose" "$plugins/docker-compose"
fi

program nats: /nats-server
program registry.k8s.io/etcd: /usr/local/bin/etcd
program registry.k8s.io/kube-apiserver: /usr/local/bin/kube-apiserver
program registry.k8s.io/kube-controller-manager: /usr/local/bin/kube-controller-manager
if is_needed "$(image debian:)" 1; then
  root=$(debian)
  import "$root" "$(image debian:)" 1
fi
stamp=$({ rustc --version && grep checksum Cargo.lock && declare -f rust; } | sha256sum | cut -c1-16)
if is_needed "$(image rust:)" "$stamp"; then
  rust "$(image rust:)" "$stamp"
fi
say "✔ the base images are ready"
