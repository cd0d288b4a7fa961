# Kafka, two workers and a simulated fleet: `docker compose up --build`.
name: fleetprof

x-fleetprof: &fleetprof
  image: fleetprof:local
  build:
    context: .
    dockerfile: ops/image/Dockerfile
  restart: unless-stopped
  depends_on:
    kafka:
      condition: service_healthy

x-worker: &worker
  <<: *fleetprof
  # Inside the container only. The published port is on the host's loopback.
  command: [worker, --brokers, "kafka:19092", --store, /data/store, --listen, "0.0.0.0:9464"]
  volumes:
    - store:/data
  stop_grace_period: 30s
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]
    interval: 10s
    start_period: 30s

services:
  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # The simulated fleet sends a few gigabytes an hour.
      KAFKA_LOG_RETENTION_HOURS: 1
      KAFKA_LOG_SEGMENT_BYTES: 67108864
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:19092"]
      interval: 10s
      timeout: 10s
      start_period: 60s

  worker-1:
    <<: *worker
    ports:
      - 127.0.0.1:9464:9464

  worker-2:
    <<: *worker
    ports:
      - 127.0.0.1:9465:9464

  training-fleet:
    <<: *fleetprof
    command: [simulate, --brokers, "kafka:19092", --live, --pmu, --memory, --host-prefix, train]

  decoding-fleet:
    <<: *fleetprof
    command: [simulate, --brokers, "kafka:19092", --live, --model, decode, --mode, graph, --host-prefix, decode]

volumes:
  kafka:
  store:
