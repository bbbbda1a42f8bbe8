name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component rustfmt,clippy
      - uses: Swatinem/rust-cache@v2
      - name: Allow the user namespaces that seal the tests
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
      - run: make test-install

  cluster:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
      - run: docker build --tag stepdown:test .
      - name: The image is under 20 MB
        run: test "$(docker image inspect --format '{{.Size}}' stepdown:test)" -lt 20000000
      - uses: helm/kind-action@v1
        with:
          cluster_name: stepdown
      - run: kind load docker-image --name stepdown stepdown:test
      - run: make test-cluster TEST_CONTEXT=kind-stepdown TEST_IMAGE=stepdown:test
