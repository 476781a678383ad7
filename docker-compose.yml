# docker compose up --scale worker=2

x-service: &service
  build: .
  init: true
  restart: unless-stopped
  depends_on:
    redis:
      condition: service_healthy
  volumes:
    - data:/data
    - kernels:/kernels

x-health: &health
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 30s

services:
  api:
    <<: *service
    # The port is published on the host's loopback only. Set CLUSTERING_API_KEYS before widening it.
    command: [api, --host, 0.0.0.0, --allow-anonymous, --allowed-hosts, api]
    ports:
      - 127.0.0.1:8000:8000
    environment:
      CLUSTERING_REDIS_URL: redis://redis:6379
      CLUSTERING_API_KEYS:
    healthcheck:
      <<: *health
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:8000/healthz")

  worker:
    <<: *service
    command: [worker]
    environment:
      CLUSTERING_REDIS_URL: redis://redis:6379
      CLUSTERING_HEALTH_FILE: /tmp/alive
      # By default each worker counts on the whole machine. Divide it when scaling.
      CLUSTERING_THREADS:
      CLUSTERING_MAX_JOB_MEMORY_BYTES:
    healthcheck:
      <<: *health
      test: [CMD-SHELL, "find /tmp/alive -mmin -1 | grep -q ."]

  redis:
    image: valkey/valkey:9-alpine
    command: [valkey-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    restart: unless-stopped
    volumes:
      - records:/data
    healthcheck:
      <<: *health
      test: [CMD-SHELL, valkey-cli ping | grep -q PONG]
      interval: 2s

volumes:
  data:
  kernels:
  records:
