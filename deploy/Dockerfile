# One image for every service, the bus, the planes, and the docker driver's clusters with their nodes.
FROM nats:2.15.1 AS nats
FROM registry.k8s.io/etcd:3.5.21-0 AS etcd
FROM registry.k8s.io/kube-apiserver:v1.34.3 AS apiserver
FROM registry.k8s.io/kube-controller-manager:v1.34.3 AS controllers
FROM registry.k8s.io/kube-scheduler:v1.34.3 AS scheduler
FROM registry.k8s.io/kube-proxy:v1.34.3 AS proxy
FROM registry.k8s.io/coredns/coredns:v1.12.1 AS coredns

# Helm and the kubelet are in no image of their makers', so they come from the releases, checked against the checksums.
FROM buildpack-deps:trixie-curl AS releases
COPY deploy/install-tools.sh /
RUN tools=$(bash /install-tools.sh helm kubelet) && mkdir /programs && cp -L "$tools/helm" "$tools/kubelet" /programs/

# kube-apiserver and CoreDNS carry the file capability cap_net_bind_service, which BuildKit's COPY keeps. A container
# that drops all capabilities cannot execute such a file. `install` leaves it behind.
FROM releases AS programs
COPY --from=nats /nats-server /originals/
COPY --from=etcd /usr/local/bin/etcd /originals/
COPY --from=apiserver /usr/local/bin/kube-apiserver /originals/
COPY --from=controllers /usr/local/bin/kube-controller-manager /originals/
COPY --from=scheduler /usr/local/bin/kube-scheduler /originals/
COPY --from=proxy /usr/local/bin/kube-proxy /originals/
COPY --from=coredns /coredns /originals/
RUN install /originals/* /programs/

# Everything but Berth itself. catatonit is the program of each pod's pause container.
FROM debian:trixie-slim AS base
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
      ca-certificates catatonit containerd containernetworking-plugins iproute2 iptables nftables runc \
 && rm -rf /var/lib/apt/lists/* \
 && install -d -o 65532 -g 65532 /var/lib/berth /var/lib/berth/nats
COPY --from=programs /programs /usr/local/bin
LABEL dev.berth.runs-nodes=true
ENV BERTH_DIR=/var/lib/berth
WORKDIR /var/lib/berth
USER 65532:65532
ENTRYPOINT ["berth"]

# Berth from source. `berth up --nodes` uses only the stages above this line, and adds the program that is running.

# The workspace with empty sources, so that the dependencies' layer survives a change to the code.
FROM debian:trixie-slim AS skeleton
COPY . /berth
RUN cd /berth && find . -type f ! -name 'Cargo.*' ! -name lib.rs ! -name main.rs -delete \
 && find . -name '*.rs' -exec sed -i -n '1c fn main() { }' {} + && find . -type d -empty -delete

FROM rust:1.95-trixie AS build
ARG PROFILE=release
ENV CARGO_INCREMENTAL=0
WORKDIR /berth
COPY --from=skeleton /berth .
RUN cargo build --locked --profile "$PROFILE" --package berth
COPY . .
RUN find shared services admin -name '*.rs' -exec touch {} + \
 && cargo build --locked --profile "$PROFILE" --package berth && cp target/*/berth /usr/local/bin/

FROM base
COPY --from=build /usr/local/bin/berth /usr/local/bin/
