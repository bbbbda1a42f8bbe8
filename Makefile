# `make help` lists the targets; docs/development.md says what they need.

CARGO ?= cargo
export PATH := $(CURDIR)/.tools/bin:$(PATH)
# The cluster tests mostly wait for Kubernetes, so more of them than there are cores can run at once.
export RUST_TEST_THREADS ?= 12

LAST_RELEASE := $(or $(CARGO_TARGET_DIR),target)/last-release/stepdown
SHELL_SCRIPTS := .ci/run certs/generate certs/install $(wildcard scripts/*)

.PHONY: help test test-install test-upgrade test-cluster test-apps size chaos overload soak smoke capture-reviews demo dev bench lint manifests tools helm promtool

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: tools ## Watch kubectl scale wait for pods, on a throwaway local cluster
	@$(CARGO) build --locked --bins --example demo
	@$(CARGO) run --locked --quiet --example demo

dev: tools ## Keep that cluster running, to try kubectl and curl yourself
	@$(CARGO) build --locked --bins --example demo
	@$(CARGO) run --locked --quiet --example demo -- dev

# Optimised, the whole suite runs in three quarters of the time. Plain `cargo test` builds sooner, which suits a few tests.
test: export CARGO_PROFILE_DEV_OPT_LEVEL ?= 1
test: tools helm promtool ## Run every test, the smoke test included
	$(CARGO) test --locked --no-fail-fast

test-install: tools ## Check `cargo install`, from a git URL and from the package archive
	scripts/check-install

test-upgrade: tools ## Upgrade from the last release, or from the binary RELEASED, with work left open, and go back
	$(if $(RELEASED),,CARGO="$(CARGO)" scripts/build-last-release "$(LAST_RELEASE)")
	RELEASED="$(or $(RELEASED),$(LAST_RELEASE))" $(CARGO) test --locked --test upgrade

test-cluster: ## Install TEST_IMAGE with Helm in the cluster TEST_CONTEXT, and use it on real pods
	@scripts/get-tools kubectl helm
	@scripts/test-cluster

test-apps: tools helm ## Test with real OpenSearch, Patroni, Prometheus and otel-tui, and with Loki, Tempo and OpenKruise if given; APPS picks some
	@CARGO="$(CARGO)" scripts/test-apps

chaos: tools ## Scale, evict and roll out at random for a few minutes while replicas are killed and pods misbehave
	$(CARGO) test --locked --test chaos

overload: tools ## Overload stepdown for a minute, under a memory cap of 128 MiB
	$(CARGO) test --locked --test load -- overload

size: tools ## Drain 500 sets at once, take 5,000 pods from one set, and count the writes of waiting drains
	$(CARGO) test --locked --test load -- size

soak: tools ## Send light traffic for SOAK minutes (10), and fail if stepdown grows
	$(CARGO) test --locked --test load -- soak

smoke: tools ## Send captured AdmissionReviews to the running server with curl
	$(CARGO) test --locked --test smoke -- --nocapture

capture-reviews: tools ## Capture the smoke test's reviews from the API server again
	CAPTURE_REVIEWS=1 $(CARGO) test --locked --test smoke capture::

BENCH_BINARY := $(or $(CARGO_TARGET_DIR),target)/bench/stepdown

bench: tools ## Measure a plain release build, or BINARY; beside rollout-operator if PEER names it; ONLY picks parts
	$(if $(BINARY),,LIBC="$(or $(LIBC),gnu)" scripts/build-static "$(BENCH_BINARY)")
	BINARY="$(or $(BINARY),$(BENCH_BINARY))" PEER="$(PEER)" \
		$(CARGO) bench --locked --profile dev --bench admission -- $(ONLY)

lint: ## Check formatting, clippy, the shell scripts, the chart and the workflows
	@scripts/get-tools helm actionlint
	$(CARGO) fmt --check
	$(CARGO) clippy --locked --all-targets -- -D warnings
	$(CARGO) clippy --locked --test chaos --test load --test apps --test upgrade -- -D warnings
	shellcheck $(SHELL_SCRIPTS)
	helm lint --strict --quiet manifests/chart
	actionlint .github/workflows/*

manifests: helm ## Derive the DrainPlan's CRD from its types, and render the plain manifests from the chart
	WRITE_CRD=1 $(CARGO) test --locked --lib drain_plan::crd
	scripts/render-manifests

tools: ## Get etcd, Kubernetes' control plane and kubectl into .tools/bin
	@scripts/get-tools

helm: ## Get Helm, which the tests and `make manifests` need, into .tools/bin
	@scripts/get-tools helm

promtool: ## Get promtool, which tests the alerts, into .tools/bin
	@scripts/get-tools promtool
