#!/usr/bin/env bash
# Prepares a machine that cannot pull images for `docker compose up`, the examples and the tests.
#
# Each image that they need, and that can neither be found nor pulled, gets a local stand-in under the same name, made
# from Debian's packages, the local Rust toolchain and the programs that install-tools.sh provides. A stand-in has
# its original's paths, file capabilities, user and entrypoint, since whatever it lacks would go untested.
# It needs root. `docker image rm` on a stand-in makes way for the real image.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly MARK=dev.berth.stand-in
# Raise it when a stand-in changes, so that the older ones are made again.
readonly REVISION=2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

say() { printf '%s\n' "$*" >&2; }

# The name of the Dockerfile's base image that starts like this.
image() { awk -v start="$1" '$1 == "FROM" && index($2, start) == 1 { print $2; exit }' deploy/Dockerfile; }

tool() { echo "$(deploy/install-tools.sh "$1")/$1"; }

# need COMMAND PACKAGE
need() { command -v "$1" >/dev/null || { apt-get -qq update || true; apt-get -qqy install "$2"; } >&2; }

# is_needed IMAGE [STAMP]: there is no real image, and no stand-in with this stamp.
is_needed() {
  local stamp
  if stamp=$(docker image inspect --format "{{with .Config.Labels}}{{index . \"$MARK\"}}{{end}}" "$1" 2>/dev/null); then
    [[ -n $stamp && $stamp != "${2:-$REVISION}" ]]
  elif timeout 600 docker pull --quiet "$1" >/dev/null 2>&1; then
    return 1
  fi
}

# import FOLDER IMAGE STAMP [INSTRUCTION]...
import() {
  local instructions=("LABEL $MARK=$3" "${@:4}")
  say "► making a stand-in for $2"
  tar -C "$1" --xattrs --xattrs-include=security.capability -c . |
    docker import "${instructions[@]/#/--change=}" - "$2" >/dev/null
}

# add_program ROOT PATH: with the libraries that it needs, because the originals are linked statically.
add_program() {
  local file
  file=$(tool "${2##*/}")
  install -D "$file" "$1$2"
  { ldd "$file" 2>/dev/null || true; } | awk '{ for (i = 1; i <= NF; i++) if ($i ~ /^\//) print $i }' |
    while read -r library; do install -D "$library" "$1$library"; done
}

# program IMAGE PATH [INSTRUCTION]...
program() {
  local root=$scratch/${2##*/}
  is_needed "$1" || return 0
  add_program "$root" "$2"
  case $2 in
    */kube-apiserver | /coredns) need setcap libcap2-bin && setcap cap_net_bind_service=+ep "$root$2" ;;
    /nats-server) printf 'port: 4222\nmonitor_port: 8222\n' >"$root/nats-server.conf" ;;
  esac
  import "$root" "$1" "$REVISION" "${@:3}"
}

# Prints the folder of a minimal Debian, making it once.
debian() {
  local mirror
  if [[ ! -d $scratch/debian ]]; then
    need debootstrap debootstrap
    mirror=$(grep -rhsoE 'https?://[^ ]+/debian/?( |$)' /etc/apt/sources.list /etc/apt/sources.list.d | grep -v snapshot | sed -n 1p) || true
    debootstrap --variant=minbase trixie "$scratch/debian" ${mirror:+"${mirror% }"} >/dev/null || return 1
    rm -rf "$scratch"/debian/var/cache/apt/archives/*.deb "$scratch"/debian/var/lib/apt/lists/* \
      "$scratch"/debian/usr/share/{doc,locale,man}
    printf 'Acquire::Languages "none";\nDPkg::Post-Invoke { "rm -f /var/cache/apt/archives/*.deb"; };\n' \
      >"$scratch/debian/etc/apt/apt.conf.d/slim"
  fi
  echo "$scratch/debian"
}

# Their makers' releases cannot be reached either, so install-tools.sh finds helm and the kubelet on PATH.
releases() {
  local root=$scratch/releases
  cp -al "$(debian)" "$root"
  install "$(tool helm)" "$(tool kubelet)" "$root/usr/bin/"
  import "$root" "$1" "$REVISION"
}

busybox() {
  local root=$scratch/busybox
  install -D "$(tool busybox)" "$root/bin/busybox"
  chroot "$root" /bin/busybox --install /bin
  install -d -m 1777 "$root/tmp"
  import "$root" "$1" "$REVISION" 'CMD ["sh"]'
}

# The stand-in carries this machine's cargo settings and the locked crates, so a build in it needs no network.
rust() {
  local root sysroot cargo=${CARGO_HOME:-$HOME/.cargo}
  root=$(debian)
  sysroot=$(rustc --print sysroot)
  cp -r /etc/hosts /etc/resolv.conf "$root/etc/"
  chroot "$root" sh -c 'apt-get -qq update && apt-get -qqy --no-install-recommends install gcc libc6-dev' >/dev/null 2>&1
  cargo fetch --locked --quiet
  mkdir -p "$root/usr/local/rust" "$root/usr/local/cargo/registry"
  cp -a "$sysroot/bin" "$sysroot/lib" "$root/usr/local/rust/"
  cp -a "$cargo/registry/index" "$cargo/registry/cache" "$root/usr/local/cargo/registry/"
  [[ ! -f $cargo/config.toml ]] || cp "$cargo/config.toml" "$root/usr/local/cargo/"
  import "$root" "$1" "$2" 'ENV CARGO_HOME=/usr/local/cargo CARGO_NET_OFFLINE=true PATH=/usr/local/rust/bin:/usr/bin:/bin'
}

# Without buildx, Docker falls back to its classic builder, which is not the one that users have.
for plugin in compose buildx; do
  if ! docker "$plugin" version >/dev/null 2>&1; then
    plugins=${DOCKER_CONFIG:-$HOME/.docker}/cli-plugins
    mkdir -p "$plugins"
    ln -sf "$(tool "docker-$plugin")" "$plugins/docker-$plugin"
  fi
done

program "$(image nats:)" /nats-server 'ENTRYPOINT ["/nats-server"]' 'CMD ["--config", "nats-server.conf"]'
program "$(image registry.k8s.io/etcd:)" /usr/local/bin/etcd
for name in kube-apiserver kube-controller-manager kube-scheduler kube-proxy; do
  program "$(image "registry.k8s.io/$name:")" "/usr/local/bin/$name"
done
program "$(image registry.k8s.io/coredns/)" /coredns 'USER 65532:65532' 'ENTRYPOINT ["/coredns"]'
if is_needed "$(image debian:)"; then import "$(debian)" "$(image debian:)" "$REVISION"; fi
if is_needed "$(image buildpack-deps:)"; then releases "$(image buildpack-deps:)"; fi
# The application of examples/apps/hello.yaml.
if is_needed busybox:1.37; then busybox busybox:1.37; fi
stamp=$({ rustc --version && grep checksum Cargo.lock && declare -f rust; } | sha256sum | cut -c1-16)
if is_needed "$(image rust:)" "$stamp"; then rust "$(image rust:)" "$stamp"; fi
say "✔ the base images are ready"
