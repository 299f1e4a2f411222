FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock README.md ./
COPY src src
COPY tests tests
COPY benches benches
RUN cargo build --release --locked && strip target/release/portico

# libc and the system's CA certificates; no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/portico /portico
USER 65532:65532
ENTRYPOINT ["/portico"]
