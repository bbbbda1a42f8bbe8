# A static binary and nothing else.
#
#   docker build .                                compiles it
#   docker build --build-arg BINARY=prebuilt .    takes dist/stepdown-<architecture>, from scripts/build-release
ARG BINARY=compiled

# Alpine's Rust targets musl, which links statically.
FROM docker.io/library/rust:1.95-alpine AS compiled
RUN apk add --no-cache musl-dev
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin stepdown && cp target/release/stepdown /stepdown

FROM scratch AS prebuilt
ARG TARGETARCH
COPY dist/stepdown-${TARGETARCH} /stepdown

FROM ${BINARY} AS binary

FROM scratch
LABEL org.opencontainers.image.title=stepdown org.opencontainers.image.licenses=Apache-2.0
COPY LICENSE /LICENSE
COPY --from=binary /stepdown /stepdown
USER 65532:65532
EXPOSE 8001 8443
ENTRYPOINT ["/stepdown"]
