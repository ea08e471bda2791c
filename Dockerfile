# Untested: this file has not been built with Docker.
#
#   docker build -t silt .
#   docker run --rm --user "$(id -u)" -v "$PWD/sample_data:/data" silt sync
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 silt
COPY --from=build /usr/local/bin/silt /usr/local/bin/silt
USER silt
WORKDIR /data
ENTRYPOINT ["silt"]
