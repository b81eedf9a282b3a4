# A Citus coordinator with two workers, two receivers and a proxy that ends TLS. See docs/deploying.md.
name: looptally-cluster

x-node: &node
  image: citusdata/citus:13.2.0-pg15
  command:
    - postgres
    - --shared_buffers=1GB
    - --max_wal_size=4GB
    - --wal_level=logical # lets a shard move while it is written
    - --citus.enable_statistics_collection=off
  environment:
    POSTGRES_USER: looptally
    POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?make one with openssl rand -hex 24}
    # The nodes sign in to each other with it.
    PGPASSWORD: ${POSTGRES_PASSWORD}
  healthcheck:
    # Over TCP, since the server that sets up a new volume listens on its socket only.
    test: [CMD, pg_isready, --host, 127.0.0.1, --username, looptally]
    interval: 5s
    retries: 12
  shm_size: 256mb
  restart: unless-stopped
  stop_grace_period: 1m

x-receiver: &receiver
  build: ../..
  depends_on:
    distribute:
      condition: service_completed_successfully
  environment:
    LOOPTALLY_DB: postgresql://looptally@coordinator/looptally
    PGPASSWORD: ${POSTGRES_PASSWORD}
    LOOPTALLY_INGEST_TOKEN: ${INGEST_TOKENS:?give NAME=TOKEN for each team, parted by spaces}
    LOOPTALLY_READ_TOKEN: ${READ_TOKENS:?make one with openssl rand -hex 24}
    LOOPTALLY_LOG_FORMAT: json
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 30s

services:
  coordinator:
    <<: *node
    volumes: ["coordinator:/var/lib/postgresql/data"]
  worker-1:
    <<: *node
    volumes: ["worker-1:/var/lib/postgresql/data"]
  worker-2:
    <<: *node
    volumes: ["worker-2:/var/lib/postgresql/data"]

  # These two run once at each start, and change nothing the second time.
  add-workers:
    image: citusdata/citus:13.2.0-pg15
    depends_on:
      coordinator: {condition: service_healthy}
      worker-1: {condition: service_healthy}
      worker-2: {condition: service_healthy}
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD}
    command:
      - psql
      - postgresql://looptally@coordinator/looptally
      - --command=SELECT citus_add_node('worker-1', 5432), citus_add_node('worker-2', 5432)
  distribute:
    <<: *receiver
    depends_on:
      add-workers:
        condition: service_completed_successfully
    command: [distribute]
    restart: "no"

  # Each volume holds a spool: the exports that wait while the database is away.
  receiver-1:
    <<: *receiver
    volumes: ["spool-1:/data"]
  receiver-2:
    <<: *receiver
    volumes: ["spool-2:/data"]

  proxy:
    image: haproxy:3.2
    # It reads the key as root, then becomes the user named in haproxy.cfg.
    user: root
    depends_on: [receiver-1, receiver-2]
    ports:
      - 4318:4318
    volumes:
      - ../team/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    secrets: [tls.pem]
    read_only: true
    restart: unless-stopped

secrets:
  tls.pem:
    file: ${TLS_PEM:?name a file with the certificate chain and its key}

volumes:
  spool-1:
  spool-2:
  coordinator:
  worker-1:
  worker-2:
