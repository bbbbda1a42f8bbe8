# `make help` lists the targets; docs/development.md says what they need.

CARGO ?= cargo
export PATH := $(CURDIR)/.tools/bin:$(PATH)
# The cluster tests mostly wait for Kubernetes, so more of them than there are cores can run at once.
export RUST_TEST_THREADS ?= 8

SHELL_SCRIPTS := .ci/run certs/generate certs/install $(wildcard scripts/*)

.PHONY: help test chaos smoke capture-reviews demo dev bench lint manifests tools helm promtool

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: tools ## Watch kubectl scale wait for pods, on a throwaway local cluster
	@$(CARGO) build --locked --bins --example demo
	@$(CARGO) run --locked --quiet --example demo

dev: tools ## Keep that cluster running, to try kubectl and curl yourself
	@$(CARGO) build --locked --bins --example demo
	@$(CARGO) run --locked --quiet --example demo -- dev

test: tools helm promtool ## Run every test, the smoke test included
	$(CARGO) test --locked --no-fail-fast

chaos: tools ## Scale and evict at random for a few minutes while replicas are killed and pods misbehave
	$(CARGO) test --locked --test chaos

smoke: tools ## Send captured AdmissionReviews to the running server with curl
	$(CARGO) test --locked --test smoke -- --nocapture

capture-reviews: tools ## Capture the smoke test's reviews from the API server again
	CAPTURE_REVIEWS=1 $(CARGO) test --locked --test smoke capture::

bench: tools ## Measure CPU per review and idle memory, on a release build
	$(CARGO) bench --locked --bench admission

lint: ## Check formatting, clippy and the shell scripts
	$(CARGO) fmt --check
	$(CARGO) clippy --locked --all-targets -- -D warnings
	$(CARGO) clippy --locked --test chaos -- -D warnings
	shellcheck $(SHELL_SCRIPTS)

manifests: helm ## Render the plain manifests from the chart
	scripts/render-manifests

tools: ## Get etcd, Kubernetes' control plane and kubectl into .tools/bin
	@scripts/get-tools

helm: ## Get Helm, which only the tests need, into .tools/bin
	@scripts/get-tools helm

promtool: ## Get promtool, which tests the alerts, into .tools/bin
	@scripts/get-tools promtool
