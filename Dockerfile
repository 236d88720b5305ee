# standpipe on a base that can run your servers: docker build --build-arg BASE=python:3-slim .
# The base needs apt and glibc 2.36 or later. See docs/deployment.md.
ARG BASE=node:22-bookworm-slim

FROM rust:1.94-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends python3
WORKDIR /source
COPY . .
RUN cargo install --locked --profile dist --path . --root /out --no-track \
    && PYTHONPATH=packaging python3 -m pack.notices /out/share/doc/standpipe

FROM $BASE
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 8808 --create-home --home-dir /var/lib/standpipe standpipe
COPY --from=build /out/ /usr/local/
USER 8808
WORKDIR /var/lib/standpipe
EXPOSE 8808
# As PID 1 it reaps orphans, so it needs no init.
ENTRYPOINT ["standpipe"]
CMD ["--help"]
