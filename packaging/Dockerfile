# From the top of the checkout: docker build --file packaging/Dockerfile --tag longarm .
# With `--target packages --output dist`, it gives the Debian packages instead.
ARG BASE=debian:12-slim

FROM ${BASE} AS build
WORKDIR /src
COPY packaging/dependencies.* packaging/
COPY scripts/packages.sh scripts/
RUN bash -ec 'source scripts/packages.sh; install_packages'
COPY . .
RUN cmake --preset release --log-level=WARNING && cmake --build --preset release && cd build/release && cpack

FROM scratch AS packages
COPY --from=build /src/build/release/*.deb /

FROM ${BASE}
# Kubernetes can't raise a pod's locked-memory limit, and only a file's capability gives IPC_LOCK to a user other than
# root. Such a file doesn't start where the capability is withheld, so it is a second copy.
RUN --mount=type=bind,from=packages,target=/packages \
    apt-get update && \
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
      /packages/longarm_*.deb ibverbs-providers libibverbs1 librdmacm1 libcap2-bin && \
    rm -r /var/lib/apt/lists/* && \
    cp /usr/bin/longarm /usr/local/bin/longarm-ipc-lock && \
    setcap cap_ipc_lock=ep /usr/local/bin/longarm-ipc-lock

LABEL org.opencontainers.image.title=Longarm \
      org.opencontainers.image.description="Named memory regions and calls over RDMA, TCP or shared memory" \
      org.opencontainers.image.licenses=Apache-2.0
USER 65532:65532
EXPOSE 7471 9471
ENTRYPOINT ["longarm"]
CMD ["--help"]
