FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo install --locked --path crates/cdc-handoff --root /out

FROM debian:trixie-slim
# Salesforce and targets are checked against the system's roots. The Kafka client links to OpenSSL and zlib.
# Time zones such as US/Pacific are in tzdata-legacy.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libssl3t64 tzdata tzdata-legacy zlib1g \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /out/bin/ /usr/local/bin/
USER 65532:65532
# Mount handoff.yaml here. The image has no nats-server, so the file must set nats.url.
WORKDIR /etc/handoff
CMD ["handoff", "run", "--listen=0.0.0.0:9464"]
