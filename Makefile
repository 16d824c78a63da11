# The scripts install what is missing into BERTH_TOOLS, or else ~/.cache/berth/tools.

.PHONY: demo test test-all bench chaos chaos-containers fuzz lint generate base-images tools

# An issuer, a NATS client and an operator framework that others wrote, for the tests, and Python's linters.
PYTHON := target/python/installed

## Start Berth, request a cluster and use it.
demo:
	@deploy/demo.sh

## Every test that needs no Docker. Those that do say that they are skipped.
# Scenarios wait for servers much of the time, so more of them run than there are processors. Half of their work is
# starting API servers, which takes a third less with fewer garbage collections.
test: export RUST_TEST_THREADS ?= $(shell echo $$(($$(getconf _NPROCESSORS_ONLN) * 2)))
test: export GOGC ?= 400
# With every processor busy, a server's further threads only spin while they look for work.
test: export GOMAXPROCS ?= 1
test: tools $(PYTHON)
	cargo test --locked --workspace --no-fail-fast

## Every test.
test-all: base-images
	BERTH_TEST_DOCKER=1 $(MAKE) test

## The figures of docs/performance.md. ONLY=scheduling, or another of its parts, picks one.
bench: export BERTH_OUTSIDE ?= $(abspath ../shared/outside)
bench: $(if $(filter-out nodes,$(ONLY)),,base-images)
	@deploy/install-tools.sh nats-server etcd kube-apiserver kube-controller-manager kube-scheduler kubectl kubeadm >/dev/null
	cargo build --locked --release --package berth --package berth-tests
	cargo bench --locked --package berth --package berth-tests --bench berth -- $(ONLY)

## 500 faults on each of two NATS releases. SEEDS, FAULTS (for each seed) and NATS (standard or oldest) narrow it.
## JOBS=2 runs two seeds at a time. Each needs about one processor.
chaos: base-images
	@deploy/chaos.sh

## 45 cuts between three NATS servers, two replicas of each service and eight workers, each in a container.
chaos-containers: base-images
	@BERTH_CHAOS_CONTAINERS=1 SEEDS=$(or $(SEEDS),1) FAULTS=$(or $(FAULTS),45) NATS=$(or $(NATS),standard) deploy/chaos.sh

## Ten minutes of each fuzz target. SECONDS=60 is shorter, and ONLY=events, subjects or templates picks one.
fuzz:
	@deploy/fuzz.sh $(or $(SECONDS),600) $(ONLY)

lint: $(PYTHON)
	cargo fmt --all --check
	cargo fmt --manifest-path tests/fuzz/Cargo.toml --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	"$$(deploy/install-tools.sh shellcheck)/shellcheck" .ci/run deploy/*.sh deploy/drivers/* tests/drivers/* \
		services/node/files/*.sh tests/benches/berth/kubeadm/*.sh tests/tests/scenarios/nodes/*.sh tests/fixtures/*.sh
	tools="$$(deploy/install-tools.sh actionlint)" && "$$tools/actionlint" -shellcheck "$$tools/shellcheck" .github/workflows/*.yaml \
		examples/ci/github-*.yaml
	tsc -p admin/dashboard
	target/python/bin/ruff check --no-cache --line-length 120 examples tests
	target/python/bin/ruff format --no-cache --line-length 120 --check examples/*/*.py
	target/python/bin/mypy --strict --cache-dir target/python/cache examples/*/*.py

## Bring deploy/ and docs/kinds/ up to date with the Rust types.
generate:
	cargo run --locked --profile test --package berth -- generate deploy --docs docs

## Stand-ins for the base images, on a machine that cannot pull.
base-images:
	@deploy/base-images.sh

tools:
	@deploy/install-tools.sh nats-server etcd kube-apiserver kube-controller-manager kube-scheduler kubectl helm jq \
		prometheus promtool kubernetes-1.33 nats-oldest >/dev/null

$(PYTHON): tests/requirements.txt
	python3 -m venv target/python
	target/python/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@
