# The API, job workers, PostgreSQL and Redis. docs/operations.md says how to start it.
name: onnxplain

x-onnxplain: &onnxplain
  build: ..
  init: true
  read_only: true # /tmp is a volume and no tmpfs, since an upload of 2 GB passes through it.
  restart: unless-stopped
  stop_grace_period: 30s # longer than ONNXPLAIN_DRAIN_SECONDS
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  api:
    <<: *onnxplain
    command: [serve]
    environment:
      ONNXPLAIN_DATABASE_URL: postgresql://onnxplain@/onnxplain?host=/run/postgresql
      ONNXPLAIN_REDIS_URL: redis://redis:6379/0
      ONNXPLAIN_BROKER_URL: redis://redis:6379/1
      ONNXPLAIN_WORKERS: ${ONNXPLAIN_WORKERS:-2}
      ONNXPLAIN_DEMO: ${ONNXPLAIN_DEMO:-false}
    depends_on:
      postgres:
        condition: service_healthy
      redis:
        condition: service_healthy
    ports: ["127.0.0.1:8000:8000"] # for a proxy on this host that ends TLS
    networks: [default, inner]
    volumes: ["data:/data", /tmp, "keys:/keys", "database-socket:/run/postgresql"]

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
    volumes: ["data:/data", /tmp]

  # It has no network, and so needs no password: only the API mounts its socket.
  postgres:
    image: postgres:17-alpine
    user: postgres
    restart: unless-stopped
    network_mode: none
    environment:
      POSTGRES_USER: onnxplain
      POSTGRES_HOST_AUTH_METHOD: trust
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, onnxplain] # While it sets itself up, only its socket answers.
      interval: 2s
      start_period: 60s
    volumes: ["database:/var/lib/postgresql/data", "database-socket:/var/run/postgresql"]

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
  database:
  database-socket:
  keys:
