# PostgreSQL, two receivers and a proxy that ends TLS. See docs/deploying.md.
name: looptally-team

x-receiver: &receiver
  build: ../..
  depends_on:
    postgres:
      condition: service_healthy
  environment:
    LOOPTALLY_DB: postgresql://looptally@postgres/looptally
    PGPASSWORD: ${POSTGRES_PASSWORD:?make one with openssl rand -hex 24}
    LOOPTALLY_INGEST_TOKEN: ${INGEST_TOKENS:?give NAME=TOKEN for each team, parted by spaces}
    LOOPTALLY_READ_TOKEN: ${READ_TOKENS:?make one with openssl rand -hex 24}
    LOOPTALLY_LOG_FORMAT: json
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 30s

services:
  # Each volume holds a spool: the exports that wait while the database is away.
  receiver-1:
    <<: *receiver
    volumes: ["spool-1:/data"]
  receiver-2:
    <<: *receiver
    volumes: ["spool-2:/data"]

  postgres:
    image: postgres:15
    command: [postgres, -c, shared_buffers=1GB, -c, max_wal_size=4GB]
    environment:
      POSTGRES_USER: looptally
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    healthcheck:
      # Over TCP, since the server that sets up a new volume listens on its socket only.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, looptally]
      interval: 5s
      retries: 12
    volumes:
      - postgres:/var/lib/postgresql/data
    shm_size: 256mb
    restart: unless-stopped
    stop_grace_period: 1m

  proxy:
    image: haproxy:3.2
    # It reads the key as root, then becomes the user named in haproxy.cfg.
    user: root
    depends_on: [receiver-1, receiver-2]
    ports:
      - 4318:4318
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    secrets: [tls.pem]
    read_only: true
    restart: unless-stopped

secrets:
  tls.pem:
    file: ${TLS_PEM:?name a file with the certificate chain and its key}

volumes:
  spool-1:
  spool-2:
  postgres:
