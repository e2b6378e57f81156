# docker build --tag steplabel .                   the site, a worker or the scheduler
# docker build --tag steplabel:ml --target ml .    with torch, for a worker on a GPU

FROM python:3.11-slim AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY . .
RUN python -m venv --without-pip /opt/steplabel
RUN pip --python /opt/steplabel/bin/python install --constraint constraints.txt '.[redis,s3,sso]'

FROM build AS build-ml
RUN pip --python /opt/steplabel/bin/python install --constraint constraints.txt '.[ml]'

FROM python:3.11-slim AS base
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --create-home steplabel \
    && install --directory --owner steplabel --group steplabel --mode 700 /data
ENV PATH=/opt/steplabel/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    STEPLABEL_HOME=/data \
    HF_HOME=/data/cache/huggingface
WORKDIR /data
VOLUME /data

FROM base AS ml
# torch's wheels bring CUDA along, but Triton compiles against the driver when it first runs.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build-ml /opt/steplabel /opt/steplabel
USER 10001:10001
HEALTHCHECK --interval=30s --timeout=20s --start-period=2m CMD ["steplabel", "doctor", "--heartbeat"]
CMD ["steplabel", "worker", "--without-scheduler", "--queues", "training"]

FROM base AS site
COPY --from=build /opt/steplabel /opt/steplabel
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=10s --start-period=2m CMD ["python", "-c", "from http.client import HTTPConnection as To; site = To('127.0.0.1', 8000); site.request('GET', '/readyz'); exit(site.getresponse().status != 200)"]
CMD ["steplabel", "serve", "--host", "0.0.0.0", "--port", "8000"]
