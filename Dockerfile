# Any image with cargo, a C compiler, glibc's static archives and CA roots will do.
ARG BUILDER=rust:1.95-bookworm

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
# With --target, RUSTFLAGS skips build scripts and macros, which cannot be static.
# The touch is for the cache: cargo trusts file times, and does not see the embedded mappings.
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/cache,sharing=locked \
    target="$(rustc --print host-tuple)" \
    && export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-/cache}" RUSTFLAGS="-C target-feature=+crt-static" \
    && touch src/lib.rs src/main.rs \
    && cargo build --release --locked --target "$target" --bin operator-reloader \
    && cp "$CARGO_TARGET_DIR/$target/release/operator-reloader" /operator-reloader

FROM scratch
LABEL org.opencontainers.image.title="operator-reloader" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /operator-reloader /operator-reloader
USER 65532:65532
EXPOSE 9090
ENTRYPOINT ["/operator-reloader"]
