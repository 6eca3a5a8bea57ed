# The sample shop with walcache and its monitoring, to try on one machine: docker compose up --wait
# The password is public and Grafana asks for none, which is why every port is on loopback only.

x-health: &health
  interval: 2s
  timeout: 3s
  retries: 60

services:
  postgres:
    image: postgres:17
    command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=20GB]
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: shop
    volumes:
      - ./sql/shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432
    healthcheck:
      <<: *health
      # Over TCP: while the image loads the shop, a temporary server answers on the Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postgres]

  redis:
    image: redis:8
    command: [redis-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, volatile-lru]
    ports:
      - 127.0.0.1:${REDIS_PORT:-6379}:6379
    healthcheck:
      <<: *health
      test: [CMD, redis-cli, ping]

  walcache:
    build:
      context: .
      dockerfile: deploy/Dockerfile
    environment:
      WALCACHE_POSTGRES: postgres://postgres:shop@postgres/shop
      WALCACHE_REDIS: redis://redis
    volumes:
      - ./deploy/walcache.toml:/etc/walcache/walcache.toml:ro
      # Large transactions wait here until they commit.
      - /tmp
    ports:
      - 127.0.0.1:${METRICS_PORT:-9727}:9727
    depends_on:
      postgres:
        condition: service_healthy
      redis:
        condition: service_healthy
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9727/readyz"]
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]

  # As a service for applications on the same network. As a sidecar it would have `network_mode: service:app`,
  # keep its default address, and need no WALCACHE_PROXY_ALLOW_PLAINTEXT.
  proxy:
    build:
      context: .
      dockerfile: deploy/Dockerfile
    command: [proxy]
    environment:
      WALCACHE_POSTGRES: postgres://postgres:shop@postgres/shop
      WALCACHE_REDIS: redis://redis
      WALCACHE_PROXY: 0.0.0.0:6543
      WALCACHE_PROXY_METRICS: 0.0.0.0:9728
      WALCACHE_PROXY_ALLOW_PLAINTEXT: "true"
    ports:
      - 127.0.0.1:${PROXY_PORT:-6543}:6543
    depends_on:
      walcache:
        condition: service_healthy
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9728/readyz"]
    stop_grace_period: 25s
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
    ports:
      - 127.0.0.1:${PROMETHEUS_PORT:-9090}:9090
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/walcache.json
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/walcache.yml:ro
      - ./deploy/grafana/provider.yml:/etc/grafana/provisioning/dashboards/walcache.yml:ro
      - ./deploy/grafana/dashboard.json:/etc/grafana/dashboards/walcache.json:ro
    ports:
      - 127.0.0.1:${GRAFANA_PORT:-3000}:3000
    depends_on:
      prometheus:
        condition: service_healthy
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
