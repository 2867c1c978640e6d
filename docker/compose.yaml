# The API, job workers and Redis. docs/operations.md says how to start it.
name: onnxplain

x-onnxplain: &onnxplain
  build: ..
  init: true
  restart: unless-stopped
  stop_grace_period: 30s # longer than ONNXPLAIN_DRAIN_SECONDS
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    redis:
      condition: service_healthy

services:
  api:
    <<: *onnxplain
    command: [serve]
    environment:
      ONNXPLAIN_REDIS_URL: redis://redis:6379/0
      ONNXPLAIN_BROKER_URL: redis://redis:6379/1
      ONNXPLAIN_WORKERS: ${ONNXPLAIN_WORKERS:-2}
      ONNXPLAIN_DEMO: ${ONNXPLAIN_DEMO:-false}
    ports: ["127.0.0.1:8000:8000"] # for a proxy on this host that ends TLS
    networks: [default, inner]
    volumes: ["data:/data", "keys:/keys"]

  worker:
    <<: *onnxplain
    command: [worker]
    environment:
      ONNXPLAIN_BROKER_URL: redis://redis:6379/1
      ONNXPLAIN_WORKERS: 1
    depends_on:
      api:
        condition: service_healthy # It makes the store.
    deploy:
      replicas: 2
    healthcheck:
      disable: true # It has no port to ask.
    networks: [inner]
    volumes: ["data:/data"]

  redis:
    image: redis:8-alpine
    # Only cached results expire, so volatile-lru never evicts the queue.
    command: [redis-server, --save, "", --appendonly, "no", --maxmemory, 512mb, --maxmemory-policy, volatile-lru]
    user: redis
    restart: unless-stopped
    read_only: true
    tmpfs: [/data]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
    networks: [inner]

networks:
  inner:
    internal: true

volumes:
  data:
  keys:
