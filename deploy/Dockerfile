# From the repository's root: docker build --file deploy/Dockerfile --tag walcache .

FROM rust:1.95-trixie AS build
# pg_query is built with libclang.
RUN apt-get update && apt-get install --yes --no-install-recommends libclang-dev
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin walcache

# glibc and CA certificates, with no shell or package manager.
FROM gcr.io/distroless/cc-debian13:nonroot
# For health checks that run inside the container. This static BusyBox acts as the name it is called by.
COPY --from=busybox:1.37-musl /bin/wget /usr/bin/wget
COPY --from=build /src/target/release/walcache /usr/local/bin/walcache

# By number, so that Kubernetes can tell that it is not root.
USER 65532:65532
# Large transactions wait in /tmp. With a read-only root, mount something writable there.
# A walcache.toml mounted here is found by itself; without one, pass --table.
WORKDIR /etc/walcache
ENV WALCACHE_LISTEN=0.0.0.0:9727
EXPOSE 9727 6543
ENTRYPOINT ["walcache"]
CMD ["run"]
