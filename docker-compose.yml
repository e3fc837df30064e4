# Longshore for local development, with a control plane of its own. See docs/development.md.
name: longshore

x-unprivileged: &unprivileged
  init: true
  cap_drop: [ALL]
  security_opt: ['no-new-privileges:true']

x-control-plane-image: &control-plane-image
  context: .
  dockerfile: infra/deploy/Dockerfile
  target: control-plane

x-role: &role
  <<: *unprivileged
  build:
    context: .
    dockerfile: infra/deploy/Dockerfile
    target: longshore
  restart: unless-stopped
  environment:
    KUBECONFIG: /access/kubeconfig
    LONGSHORE_FUNCTIONS: ${LONGSHORE_FUNCTIONS:-rbac}
    LONGSHORE_LISTEN: 0.0.0.0:8080
    REDIS_URL: redis://:${REDIS_PASSWORD:-local-development}@redis:6379
  volumes: ['access:/access:ro']
  depends_on:
    redis: { condition: service_healthy }
    crds: { condition: service_completed_successfully }
  healthcheck:
    test:
      - CMD
      - node
      - --eval
      - >-
        Promise.all(['healthz', 'readyz'].map((path) => fetch('http://127.0.0.1:8080/' + path)))
        .then((answers) => process.exit(answers.every((answer) => answer.ok) ? 0 : 1))
    interval: 5s
    start_period: 30s

services:
  redis:
    image: redis:8
    command: [redis-server, /etc/redis.conf]
    restart: unless-stopped
    configs: [{ source: redis, target: /etc/redis.conf }]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:-local-development}
    volumes: ['redis:/data']
    healthcheck:
      test: redis-cli ping | grep -q PONG
      interval: 2s
      start_period: 30s

  control-plane:
    <<: *unprivileged
    build: *control-plane-image
    command:
      - node
      - dist/infra/deploy/control-plane.js
      - --directory=/state
      - --bind-address=0.0.0.0
      - --port=${API_SERVER_PORT:-6443}
      - --shared-kubeconfig=/access/kubeconfig
    restart: unless-stopped
    environment:
      KUBECONFIG: /access/kubeconfig
    # The same number on both sides, so that /state/kubeconfig works on the host as it is.
    ports: ['127.0.0.1:${API_SERVER_PORT:-6443}:${API_SERVER_PORT:-6443}']
    networks:
      default: { aliases: [kubernetes] }
    volumes: ['state:/state', 'access:/access']
    healthcheck:
      test: test -s "$$KUBECONFIG" && kubectl get --raw /readyz
      interval: 3s
      start_period: 90s

  crds:
    <<: *unprivileged
    build: *control-plane-image
    command:
      - sh
      - -c
      - longshore manifests crds | kubectl apply --server-side --filename -
    environment:
      KUBECONFIG: /access/kubeconfig
      LONGSHORE_FUNCTIONS: ${LONGSHORE_FUNCTIONS:-rbac}
    volumes: ['access:/access:ro']
    depends_on:
      control-plane: { condition: service_healthy }

  watcher:
    <<: *role
    command: [watch]

  worker:
    <<: *role
    command: [work]
    deploy: { replicas: 2 }

configs:
  redis:
    content: |
      requirepass "${REDIS_PASSWORD:-local-development}"
      appendonly yes
      maxmemory-policy noeviction

volumes:
  access:
  redis:
  state:
