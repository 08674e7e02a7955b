# From the repository's root: docker build -f docker/Dockerfile -t bigmix .
# BASE_IMAGE needs python3 (3.11 or later) with venv, libstdc++ and useradd.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
WORKDIR /src
COPY . .
# pip compiles the bytecode, which the user below could not write: without it every process starts slowly.
RUN python3 -m venv /opt/bigmix \
    && /opt/bigmix/bin/pip install --no-cache-dir --compile --constraint constraints.txt ".[all]"

FROM ${BASE_IMAGE}
# Numba reads only a cache that it can also write.
RUN useradd --uid 10001 --create-home bigmix \
    && install -d -o bigmix -g bigmix /var/cache/bigmix /data
COPY --from=build /opt/bigmix /opt/bigmix
COPY docker/warm_kernels.py /opt/bigmix/
ENV PATH=/opt/bigmix/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/bigmix \
    PYTHONUNBUFFERED=1
# A number, so that Kubernetes can check runAsNonRoot.
USER 10001
WORKDIR /home/bigmix
RUN python /opt/bigmix/warm_kernels.py
COPY configs configs
CMD ["bigmix", "--help"]
