# All of Longshore for local development, with a control plane of its own. See docs/start/compose.md.
name: longshore

x-unprivileged: &unprivileged
  init: true
  cap_drop: [ALL]
  security_opt: ['no-new-privileges:true']

x-image: &image
  context: .
  dockerfile: infra/deploy/Dockerfile

# The default is the project that `longshore init` makes.
x-own-functions: &own-functions
  type: bind
  source: ${FUNCTIONS_DIR:-./worker/tools/init/template}
  target: /functions
  read_only: true
  bind: { create_host_path: false }

# For every service that loads the functions.
x-with-functions: &with-functions
  <<: *unprivileged
  working_dir: /functions
  env_file: [{ path: .env, required: false }]

x-settings: &settings
  LONGSHORE_FUNCTIONS: ${LONGSHORE_FUNCTIONS:-rbac}
  # Even a single cluster needs a hub to be paused from the console.
  LONGSHORE_HUB: ${LONGSHORE_HUB:-true}
  # The control plane has no nodes, so a Stack's pod would never start.
  LONGSHORE_STACK_RUNNER: ${LONGSHORE_STACK_RUNNER:-local}
  LONGSHORE_WEBHOOK_URL: https://gateway:9443
  WATCH_NAMESPACE: ${WATCH_NAMESPACE:-}

x-role-settings: &role-settings
  <<: *settings
  KUBECONFIG: /access/kubeconfig
  LONGSHORE_LISTEN: 0.0.0.0:8080
  LONGSHORE_LOG_FORMAT: ${LONGSHORE_LOG_FORMAT:-text}
  REDIS_PASSWORD: ${REDIS_PASSWORD:-local-development}
  REDIS_URL: redis://redis:6379

x-role: &role
  <<: *with-functions
  build: { <<: *image, target: longshore }
  restart: unless-stopped
  environment: *role-settings
  volumes: ['access:/access:ro', *own-functions]
  depends_on:
    redis: { condition: service_healthy }
    setup: { condition: service_completed_successfully }
  healthcheck:
    # The reason that /readyz gives ends up in `docker inspect`.
    test:
      - CMD
      - node
      - --eval
      - >-
        fetch('http://127.0.0.1:8080/readyz').then(async (answer) => {
        console.log(await answer.text()); process.exit(answer.ok ? 0 : 1); })
    interval: 5s
    timeout: 5s
    start_period: 60s

services:
  redis:
    <<: *unprivileged
    image: redis:8
    user: redis
    command: [redis-server, /etc/redis.conf]
    restart: unless-stopped
    configs: [{ source: redis, target: /etc/redis.conf }]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:-local-development}
    volumes: ['redis:/data']
    healthcheck:
      # redis-cli exits 0 for an error too, such as the one while Redis loads its data.
      test: redis-cli -p 6379 ping | grep -q PONG
      interval: 2s
      start_period: 30s

  control-plane:
    <<: *unprivileged
    build: { <<: *image, target: control-plane }
    command:
      - node
      - /app/dist/infra/deploy/control-plane.js
      - --directory=/state
      - --bind-address=0.0.0.0
      - --port=${API_SERVER_PORT:-6443}
    restart: unless-stopped
    environment:
      KUBECONFIG: /state/kubeconfig
    # The same number on both sides, so that /state/kubeconfig works on the host as it is.
    ports: ['127.0.0.1:${API_SERVER_PORT:-6443}:${API_SERVER_PORT:-6443}']
    networks:
      # The API server's certificate always has this name.
      default: { aliases: [kubernetes] }
    volumes: ['state:/state']
    healthcheck:
      test: test -s "$$KUBECONFIG" && kubectl get --raw /readyz
      interval: 3s
      start_period: 90s

  setup:
    <<: *with-functions
    build: { <<: *image, target: control-plane }
    command:
      - node
      - /app/dist/infra/deploy/setup.js
      - --server=https://kubernetes:${API_SERVER_PORT:-6443}
      - --ca-file=/state/apiserver.crt
      - --directory=/access
    environment:
      <<: *settings
      KUBECONFIG: /state/kubeconfig
    volumes: ['state:/state:ro', 'access:/access', *own-functions]
    depends_on:
      control-plane: { condition: service_healthy }

  watcher:
    <<: *role
    command: [watch]
    deploy: { replicas: 2 }

  worker:
    <<: *role
    build: { <<: *image, target: '${WORKER_TARGET:-longshore}' }
    command: [work]
    deploy: { replicas: 2 }
    # An idle worker stops at once. One that runs Pulumi may need all of this.
    stop_grace_period: 330s

  gateway:
    <<: *role
    entrypoint: [sh, -ec]
    command:
      [
        'LONGSHORE_API_TOKEN=$$(cat "$$LONGSHORE_TOKEN_FILE"); export LONGSHORE_API_TOKEN; exec longshore serve',
      ]
    environment:
      <<: *role-settings
      # `longshore status` and `longshore requeue` read it too.
      LONGSHORE_TOKEN_FILE: /access/api-token
      LONGSHORE_WEBHOOK_LISTEN: 0.0.0.0:9443
    ports: ['127.0.0.1:${CONSOLE_PORT:-8080}:8080']
    stop_grace_period: 35s

configs:
  redis:
    content: |
      bind 0.0.0.0
      port 6379
      requirepass "${REDIS_PASSWORD:-local-development}"
      dir /data
      appendonly yes
      maxmemory-policy noeviction

volumes:
  access:
  redis:
  state:
