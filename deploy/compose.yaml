# A local cluster with simulated nodes, Kafka, and each service in its own container.
#
#   docker compose -f deploy/compose.yaml up --build --detach
#   docker compose -f deploy/compose.yaml cp cluster:/var/lib/gangline/stack/kubeconfig .
#   export KUBECONFIG=$PWD/kubeconfig GANGLINE_LOG=kafka://127.0.0.1:9092
name: gangline

x-image: &image
  build: {context: .., dockerfile: deploy/Dockerfile}
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-log: &log
  GANGLINE_LOG: kafka://kafka:19092

x-service: &service
  <<: *image
  restart: unless-stopped
  environment: *log
  depends_on:
    kafka: {condition: service_started}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/readyz')"]
    interval: 10s
    start_period: 2m

x-service-of-the-cluster: &service-of-the-cluster
  <<: *service
  environment:
    <<: *log
    KUBECONFIG: /run/gangline/kubeconfig
  volumes: ["kubeconfig:/run/gangline:ro"]
  depends_on:
    kafka: {condition: service_started}
    install: {condition: service_completed_successfully}

services:
  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://0.0.0.0:19092,HOST://0.0.0.0:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "1"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"

  cluster:
    <<: *image
    build: {context: .., dockerfile: deploy/Dockerfile, target: stack}
    init: true
    restart: unless-stopped
    command:
      - stack
      - up
      - --foreground
      - --dir=/var/lib/gangline/stack
      - --api-port=6443
      - --bind-address=0.0.0.0
      - --external-name=cluster
      - --external-kubeconfig=/run/gangline/kubeconfig
    environment:
      XDG_CACHE_HOME: /var/cache/gangline
    ports: ["127.0.0.1:6443:6443"]
    volumes:
      - cluster:/var/lib/gangline
      - downloads:/var/cache/gangline
      - kubeconfig:/run/gangline
    healthcheck:
      test: [CMD, test, -s, /run/gangline/kubeconfig]
      interval: 2s
      # The first start downloads Kubernetes.
      start_period: 15m

  install:
    <<: *image
    command: [install]
    restart: on-failure
    environment:
      KUBECONFIG: /run/gangline/kubeconfig
    volumes: ["kubeconfig:/run/gangline:ro"]
    depends_on:
      cluster: {condition: service_healthy}

  watcher:
    <<: *service-of-the-cluster
    command: [watcher, --listen=0.0.0.0:8080]

  admission:
    <<: *service-of-the-cluster
    command: [admission, --listen=0.0.0.0:8080]

  evictor:
    <<: *service
    command: [evictor, --listen=0.0.0.0:8080]

  tables:
    <<: *service
    command: [tables, --listen=0.0.0.0:8080]

volumes:
  cluster:
  downloads:
  kafka:
  kubeconfig:
