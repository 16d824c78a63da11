# One image for every service, the bus, the planes and the docker driver's clusters.
FROM nats:2.10.27 AS nats
FROM registry.k8s.io/etcd:3.5.21-0 AS etcd
FROM registry.k8s.io/kube-apiserver:v1.34.3 AS apiserver
FROM registry.k8s.io/kube-controller-manager:v1.34.3 AS controllers

# The workspace with empty sources, so that the dependencies' layer survives a change to the code.
FROM debian:bookworm-slim AS skeleton
COPY . /berth
RUN cd /berth && find . -type f ! -name 'Cargo.*' ! -name lib.rs ! -name main.rs -delete \
 && find . -name '*.rs' -exec sed -i -n '1c fn main() { }' {} + && find . -type d -empty -delete

# Helm's makers publish no image, so it comes from their release, checked against their checksum.
FROM rust:1.95-bookworm AS helm
COPY deploy/install-tools.sh /
RUN cp -L "$(/install-tools.sh helm)/helm" /helm

FROM rust:1.95-bookworm AS build
ARG PROFILE=release
ENV CARGO_INCREMENTAL=0
WORKDIR /berth
COPY --from=skeleton /berth .
RUN cargo build --locked --profile "$PROFILE" --package berth
COPY . .
RUN find shared services -name '*.rs' -exec touch {} + \
 && cargo build --locked --profile "$PROFILE" --package berth && cp target/*/berth /usr/local/bin/

FROM debian:bookworm-slim
COPY --from=nats /nats-server /usr/local/bin/
COPY --from=etcd /usr/local/bin/etcd /usr/local/bin/
COPY --from=apiserver /usr/local/bin/kube-apiserver /usr/local/bin/
COPY --from=controllers /usr/local/bin/kube-controller-manager /usr/local/bin/
COPY --from=helm /helm /usr/local/bin/
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
RUN install -d -o 65532 -g 65532 /var/lib/berth /var/lib/berth/nats
COPY --from=build /usr/local/bin/berth /usr/local/bin/
ENV BERTH_DIR=/var/lib/berth
WORKDIR /var/lib/berth
USER 65532:65532
ENTRYPOINT ["berth"]
