# The whole service over a simulated fleet: `docker compose up --build`. See docs/deployment.md.
name: fleetprof

x-image: &image
  image: fleetprof:local
  pull_policy: never

x-hardened: &hardened
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-after-secrets: &after-secrets
  depends_on:
    secrets:
      condition: service_completed_successfully

x-ready: &ready
  test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]
  interval: 10s
  start_period: 30s

x-fleetprof: &fleetprof
  <<: [*image, *hardened]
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
  healthcheck: *ready

services:
  # Runs once, and is the one service that builds the image. Each secret has a volume of its own, which
  # only those who need it mount.
  secrets:
    image: fleetprof:local
    build:
      context: .
      dockerfile: ops/image/Dockerfile
    user: "0"
    network_mode: none
    entrypoint: [python, /make_secrets.py]
    command: [/secrets/token/value, /secrets/grafana/value]
    volumes:
      - ./ops/image/make_secrets.py:/make_secrets.py:ro
      - token:/secrets/token
      - grafana-password:/secrets/grafana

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

  serve:
    <<: [*image, *hardened, *after-secrets]
    command: [serve, --store, /data/store, --listen, "0.0.0.0:9464", --token-file, /secrets/token/value]
    environment:
      FLEETPROF_EXTERNAL_URL: http://127.0.0.1:8080
    ports:
      - 127.0.0.1:8080:9464
    volumes:
      - store:/data
      - token:/secrets/token:ro
    stop_grace_period: 30s
    healthcheck: *ready

  prometheus:
    <<: [*hardened, *after-secrets]
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.external-url=http://127.0.0.1:9090
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./ops/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
      - token:/secrets/token:ro
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]
      interval: 10s

  alertmanager:
    <<: *hardened
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.external-url=http://127.0.0.1:9093
      - --cluster.listen-address=
    ports:
      - 127.0.0.1:9093:9093
    volumes:
      - ./ops/alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9093/-/ready"]
      interval: 10s

  grafana:
    <<: [*hardened, *after-secrets]
    image: grafana/grafana:12.1.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/grafana/value
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./ops/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./ops/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
      - grafana-password:/secrets/grafana:ro
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      start_period: 30s

  training-fleet:
    <<: *fleetprof
    command: [simulate, --brokers, "kafka:19092", --live, --pmu, --memory, --host-prefix, train]
    environment:
      FLEETPROF_FAULT: slowdown:at=20m,version=9.0 leak:at=25m,rank=5

  decoding-fleet:
    <<: *fleetprof
    command: [simulate, --brokers, "kafka:19092", --live, --model, decode, --mode, graph, --host-prefix, decode]
    environment:
      FLEETPROF_FAULT: slow-device:at=10m,rank=3

volumes:
  alertmanager:
  grafana:
  grafana-password:
  kafka:
  prometheus:
  store:
  token:
