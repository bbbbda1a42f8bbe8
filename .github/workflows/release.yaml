# A tag such as v1.2.3 publishes the binaries, the image and the chart, under the name of the repository that runs this.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  binary:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - run: sudo apt-get update && sudo apt-get install --yes musl-tools
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component llvm-tools --target "$(uname -m)-unknown-linux-musl"
      - name: Allow the user namespaces that seal the training run
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: scripts/build-release
        env:
          TARGET_CC: musl-gcc
      - name: The binary has the tag's version
        run: test "$("dist/stepdown-$(dpkg --print-architecture)" --version)" = "stepdown ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.runner }}
          path: dist/

  publish:
    needs: [test, binary]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          pattern: binary-*
          merge-multiple: true
          path: dist
      - uses: docker/setup-buildx-action@v3
      - name: Log in
        run: |
          make helm
          echo "$PWD/.tools/bin" >>"$GITHUB_PATH"
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          .tools/bin/helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - name: Publish the image
        run: |
          # Artifacts lose their modes.
          chmod +x dist/*
          docker buildx build --push --platform linux/amd64,linux/arm64 --build-arg BINARY=prebuilt \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --tag "$IMAGE:${GITHUB_REF_NAME#v}" .
      - name: Publish the chart, naming that image
        run: |
          sed -i "s|^  repository: .*|  repository: $IMAGE|" manifests/chart/values.yaml
          helm package manifests/chart --destination dist
          helm push dist/*.tgz "oci://${IMAGE%/*}/charts"
      - name: Publish the release
        run: |
          for arch in amd64 arm64; do
            install -D "dist/stepdown-$arch" "plugin/$arch/stepdown"
            ln -s stepdown "plugin/$arch/kubectl-stepdown"
            tar -czf "dist/kubectl-stepdown-$arch.tar.gz" -C "plugin/$arch" stepdown kubectl-stepdown
          done
          (cd dist && sha256sum stepdown-* kubectl-stepdown-* >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
