# The four services, PostgreSQL and NATS, on a machine beside a cluster.
# See docs/reference/deployment.md#compose.
name: tidemark

x-store: &store
  TIDEMARK_DATABASE: postgresql://tidemark@postgresql:5432/tidemark
  PGPASSWORD: ${PASSWORD:?Set PASSWORD, for the PostgreSQL and NATS that this file starts}

x-tidemark: &tidemark
  image: ${IMAGE:-tidemark:local}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  <<: *tidemark
  restart: unless-stopped
  # Not for health or success: the actuator must start while the database is down.
  depends_on: [migrate, nats]
  env_file: [{path: tidemark.env, required: false}]
  environment: &environment
    <<: *store
    TIDEMARK_NATS: nats://nats:4222
    TIDEMARK_NATS_TOKEN: ${PASSWORD}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8085/health-check')"]
    interval: 30s
    timeout: 10s

x-in-the-cluster: &in-the-cluster
  <<: *service
  # A kubeconfig is mounted with its owner and mode, so run as its owner.
  user: ${KUBECONFIG_OWNER:-65532}
  secrets: [kubeconfig]
  environment:
    <<: *environment
    TIDEMARK_KUBECONFIG: /run/secrets/kubeconfig

services:
  watcher:
    <<: *in-the-cluster
    command: [run, watcher]
  decider:
    <<: *service
    command: [run, decider]
  roller:
    <<: *service
    command: [run, roller]
  actuator:
    <<: *in-the-cluster
    command: [run, actuator]

  migrate:
    <<: *tidemark
    command: [db, upgrade, --wait=10m]
    environment: *store
    restart: on-failure
    depends_on: [postgresql]

  postgresql:
    image: postgres:17-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: tidemark
      POSTGRES_PASSWORD: ${PASSWORD}
    volumes: [database:/var/lib/postgresql/data]

  nats:
    image: nats:2.11-alpine
    restart: unless-stopped
    # As an argument, the password would show in the host's list of processes.
    command: [nats-server, --config=/nats.conf]
    configs: [{source: nats, target: /nats.conf}]

configs:
  nats:
    content: "authorization { token: '${PASSWORD}' }"

secrets:
  kubeconfig:
    file: ${CLUSTER_KUBECONFIG:?Set CLUSTER_KUBECONFIG to the kubeconfig of the cluster to scale}

volumes:
  database:
