# Berth in containers. `docker compose up` writes kubeconfig and bus.json to BERTH_DIR; docs/guides/compose.md has the rest.
name: berth

x-image: &image
  image: ${BERTH_IMAGE:-berth:local}
  pull_policy: never

x-service: &service
  <<: *image
  restart: unless-stopped
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  environment: &environment
    BERTH_HEALTH: 0.0.0.0:8080
    BERTH_LOG_FORMAT: ${BERTH_LOG_FORMAT:-text}
    BERTH_CERTIFICATE_LIFETIME: ${BERTH_CERTIFICATE_LIFETIME:-}
    OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}
    OTEL_EXPORTER_OTLP_HEADERS: ${OTEL_EXPORTER_OTLP_HEADERS:-}
    OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: ${OTEL_EXPORTER_OTLP_TRACES_ENDPOINT:-}
    OTEL_EXPORTER_OTLP_TRACES_HEADERS: ${OTEL_EXPORTER_OTLP_TRACES_HEADERS:-}
  healthcheck: &healthcheck
    test: [CMD, berth, container, ready]
    interval: 3s
    timeout: 5s
    start_period: 3m
  depends_on:
    nats: {condition: service_healthy}
    plane: {condition: service_healthy}

services:
  # Generates the credentials on the first start. Each service mounts only its own.
  setup:
    <<: *image
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args:
        PROFILE: ${BERTH_PROFILE:-release}
    user: "0:0"
    # Under SELinux, a labelled container may use neither the host's files nor Docker's socket.
    # Relabelling them would change the checkout, and does not help for the socket.
    security_opt: &unlabelled [no-new-privileges, "label=disable"]
    network_mode: none
    environment: *environment
    command: &setup
      - container
      - setup
      - --export=/host
      - --owner-of=/checkout
      - --api-port=${BERTH_API_PORT:-14443}
      - --bus-port=${BERTH_BUS_PORT:-14222}
    volumes: &everything
      - state:/var/lib/berth
      - bus-config:/var/lib/berth/bus
      - watcher:/var/lib/berth/services/watcher-platform
      - scheduler:/var/lib/berth/services/scheduler
      - access-granter:/var/lib/berth/services/access-granter
      - tenancy:/var/lib/berth/services/tenancy
      - views:/var/lib/berth/services/views
      - provider:/var/lib/berth/services/provider-default
      - ${BERTH_DIR:-./.berth}:/host
      - ./docker-compose.yml:/checkout:ro

  nats:
    <<: *service
    command: [container, bus]
    ports: ["127.0.0.1:${BERTH_BUS_PORT:-14222}:4222"]
    volumes:
      - bus-config:/var/lib/berth/bus
      - bus-data:/var/lib/berth/nats
    healthcheck:
      <<: *healthcheck
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/4222 && read -r greeting <&3"]
    depends_on: &after-setup
      setup: {condition: service_completed_successfully}

  # The set-up again, whenever a certificate is due. It also copies new teams' and planes' files to BERTH_DIR.
  renewer:
    <<: *image
    restart: unless-stopped
    read_only: true
    security_opt: *unlabelled
    user: "0:0"
    network_mode: none
    environment:
      <<: *environment
      BERTH_RENEW: "true"
    command: *setup
    volumes: *everything
    depends_on: *after-setup

  # The planes, and the tenant planes' watchers. Commands run here: `docker compose exec plane berth user add shop`.
  plane:
    <<: *service
    command: [container, plane]
    labels:
      dev.berth.dir: ${BERTH_DIR:-./.berth}
    environment:
      <<: *environment
      BERTH_COMPOSE_DIR: ${BERTH_DIR:-./.berth}
      BERTH_COMPOSE_BUS_PORT: ${BERTH_BUS_PORT:-14222}
    # One port for all planes, which the TLS server name tells apart.
    ports: ["127.0.0.1:${BERTH_API_PORT:-14443}:6444"]
    volumes:
      - state:/var/lib/berth
      - bus-config:/var/lib/berth/bus
    depends_on: *after-setup

  watcher:
    <<: *service
    command: [watcher]
    volumes: [watcher:/var/lib/berth/services/watcher-platform:ro]

  scheduler:
    <<: *service
    command: [scheduler]
    volumes: [scheduler:/var/lib/berth/services/scheduler:ro]

  access-granter:
    <<: *service
    command: [access-granter]
    volumes: [access-granter:/var/lib/berth/services/access-granter:ro]

  tenancy:
    <<: *service
    command: [tenancy]
    # For Helm.
    tmpfs: [/tmp]
    volumes: [tenancy:/var/lib/berth/services/tenancy:ro]

  views:
    <<: *service
    command: [views, --listen=0.0.0.0:8443, --await-plane]
    volumes: [views:/var/lib/berth/services/views:ro]

  provider:
    <<: *service
    command: [provider]
    # Root, because the Docker socket's group differs from host to host.
    user: "0:0"
    # For drivers/ and made/, which belong to BERTH_DIR's owner.
    cap_add: [DAC_OVERRIDE]
    security_opt: *unlabelled
    environment:
      <<: *environment
      BERTH_DOCKER_IMAGE: ${BERTH_IMAGE:-berth:local}
      # Passed on only if it is set.
      BERTH_DOCKER_MEMORY:
      BERTH_DOCKER_NETWORK: ${COMPOSE_PROJECT_NAME}_clusters
    networks: [default, clusters]
    tmpfs: [/tmp]
    volumes:
      - provider:/var/lib/berth/services/provider-default:ro
      - ${BERTH_DIR:-./.berth}/drivers:/var/lib/berth/drivers:ro
      - ${BERTH_DIR:-./.berth}/made:/var/lib/berth/made
      - &socket ${BERTH_DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock

  # `docker compose run --rm purge --yes` removes the project, its volumes and its clusters.
  purge:
    <<: *image
    profiles: [purge]
    entrypoint: [berth, container, purge, "--project=${COMPOSE_PROJECT_NAME}", --export=/host]
    user: "0:0"
    security_opt: *unlabelled
    network_mode: none
    volumes:
      - ${BERTH_DIR:-./.berth}:/host
      - *socket

networks:
  # The clusters' containers reach the workers, but neither the bus nor the plane.
  clusters:

volumes:
  state:
  bus-config:
  bus-data:
  watcher:
  scheduler:
  access-granter:
  tenancy:
  views:
  provider:
