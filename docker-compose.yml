# Steplabel for a team. Copy .env.example to .env first; docs/admins/deploying.md has the rest.
name: steplabel

x-service: &service
  init: true
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # which rotates

x-steplabel: &steplabel
  <<: *service
  build:
    context: .
    target: site
  env_file:
    - path: .env
      required: false
  environment:
    STEPLABEL_HOME: /data
    STEPLABEL_HEARTBEAT_FILE: /tmp/heartbeat
    STEPLABEL_SECRET_KEY: ${STEPLABEL_SECRET_KEY:?set it in .env, as .env.example shows}
    STEPLABEL_URL: ${STEPLABEL_URL:-http://127.0.0.1:${WEB_PORT:-8000}}
    STEPLABEL_LOG_FORMAT: ${STEPLABEL_LOG_FORMAT:-json}
    STEPLABEL_STOP_SECONDS: ${STEPLABEL_STOP_SECONDS:-20}
    STEPLABEL_SCORER: ${STEPLABEL_SCORER:-scorer:8001}
    DATABASE_URL: postgresql://steplabel@postgres:5432/steplabel
    # Beside the URL, so that it may hold any character.
    PGPASSWORD: &postgres-password ${POSTGRES_PASSWORD:?set it in .env, as .env.example shows}
    CELERY_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env, as .env.example shows}@redis:6379/0
  volumes: ["data:/data"]
  cap_drop: [ALL]
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }
  # The parts of a duration add up: ten seconds more than Steplabel gives itself.
  stop_grace_period: ${STEPLABEL_STOP_SECONDS:-20}s10s
  healthcheck:
    # `steplabel doctor --heartbeat` would cost more than all that an idle site does.
    test: [CMD-SHELL, find /tmp/heartbeat -mmin -1 | grep -q .]
    interval: 30s
    timeout: 20s
    start_period: 2m

services:
  web:
    <<: *steplabel
    command: steplabel serve --without-worker --host 0.0.0.0 --port 8000 --processes ${WEB_PROCESSES:-2}
    ports: ["${WEB_ADDRESS:-127.0.0.1}:${WEB_PORT:-8000}:8000"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - >-
          from http.client import HTTPConnection as To; site = To('127.0.0.1', 8000);
          site.request('GET', '/readyz'); exit(site.getresponse().status != 200)
      interval: 10s
      timeout: 10s
      start_period: 2m

  worker:
    <<: *steplabel
    command: steplabel worker --without-scheduler --queues ${WORKER_QUEUES:-general,prelabel,training}
    cpu_shares: 100 # a tenth of the site's, for niceness has no effect between containers

  scheduler:
    <<: *steplabel
    command: steplabel scheduler

  scorer:
    <<: *steplabel
    command: steplabel scorer --host 0.0.0.0 --port 8001

  postgres:
    <<: *service
    image: postgres:17
    environment:
      POSTGRES_USER: steplabel
      POSTGRES_PASSWORD: *postgres-password
    volumes: ["postgres:/var/lib/postgresql/data"]
    shm_size: 256m
    stop_grace_period: 1m
    healthcheck:
      # Over TCP, which is closed while a new database is still being set up.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, steplabel]
      interval: 5s
      start_period: 1m

  redis:
    <<: *service
    image: redis:8-alpine
    user: redis
    # It only wakes workers. Jobs are rows in PostgreSQL, so Redis needs no volume.
    command:
      - sh
      - -c
      - |
        case "$$REDISCLI_AUTH" in *[!A-Za-z0-9._~-]*)
          echo "REDIS_PASSWORD goes into a URL. Use only letters, digits and . _ ~ -" >&2; exit 1
        esac
        exec redis-server --save "" --hz 2 --requirepass "$$REDISCLI_AUTH"
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

  trainer:
    <<: *steplabel
    profiles: [gpu]
    build:
      context: .
      target: ml
    command:
      - sh
      - -c
      - |
        case "${WORKER_QUEUES:-training}" in *training*)
          echo "The worker without a GPU takes training jobs too. Set WORKER_QUEUES=general,prelabel in .env." >&2; exit 1
        esac
        exec steplabel worker --without-scheduler --queues training
    shm_size: 2g
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, device_ids: ["${TRAINING_GPU:-0}"], capabilities: [gpu] }

  gpu-scorer:
    <<: *steplabel
    profiles: [gpu]
    build:
      context: .
      target: ml
    command: steplabel scorer --host 0.0.0.0 --port 8001
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, device_ids: ["${TRAINING_GPU:-0}"], capabilities: [gpu] }

  vllm:
    <<: *service
    profiles: [gpu]
    image: vllm/vllm-openai:${VLLM_TAG:-v0.35.0}
    entrypoint: [vllm, serve]
    command:
      - ${VLLM_MODEL:-Qwen/Qwen3-1.7B}
      - --port=8000
      - --max-model-len=${VLLM_MAX_TOKENS:-auto}
      - --gpu-memory-utilization=${VLLM_GPU_SHARE:-0.4}
    environment:
      VLLM_API_KEY: ${VLLM_API_KEY:-}
      VLLM_NO_USAGE_STATS: "1"
      HF_TOKEN: ${HF_TOKEN:-}
    volumes: ["vllm:/root/.cache"]
    shm_size: 2g
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/health')"]
      interval: 30s
      timeout: 10s
      start_period: 30m # the first start downloads the model
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, device_ids: ["${VLLM_GPU:-0}"], capabilities: [gpu] }

volumes:
  data:
  postgres:
  vllm:
