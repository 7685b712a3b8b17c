# This file has never been built. docs/install.md says how it is meant to be run.

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
# Terraform fetches modules with git. tini reaps the processes that providers and hooks leave.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --user-group --home-dir /var/lib/tfsync --create-home tfsync
COPY --from=build /src/target/release/tfsync /usr/local/bin/tfsync

USER 65532
WORKDIR /var/lib/tfsync
# The store, local state and the Terraform that tfsync installs.
VOLUME /var/lib/tfsync
EXPOSE 8558
ENTRYPOINT ["tini", "--", "tfsync"]
CMD ["start", "-config-dir=/etc/tfsync"]
