# Two instances on one PostgreSQL. Untested: this file has not been run yet.
#
#   export HOLDFAST_JWT_SECRET=$(openssl rand -hex 32) POSTGRES_PASSWORD=$(openssl rand -hex 16)
#   docker compose up --build
#   docker compose exec a /holdfast token --sub you
x-instance: &instance
  build: .
  environment:
    HOLDFAST_STORE: postgres://holdfast:${POSTGRES_PASSWORD:?set it to any URL-safe text}@postgres/holdfast
    HOLDFAST_JWT_SECRET: ${HOLDFAST_JWT_SECRET:?set it to 32 or more random bytes}
  depends_on:
    postgres:
      condition: service_healthy
  stop_grace_period: 40s # more than --drain
  restart: unless-stopped

services:
  a:
    <<: *instance
    ports: ["127.0.0.1:8080:8080"]
  b:
    <<: *instance
    ports: ["127.0.0.1:8081:8080"]
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: holdfast
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to any URL-safe text}
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username holdfast
      interval: 2s
      retries: 30
    volumes: ["postgres:/var/lib/postgresql/data"]

volumes:
  postgres:
