# docs/operate/helm.md explains these values, and values.schema.json checks them.

# standard: watchers, gateways and a pool of workers for each function, two pods of each.
# small: one Deployment of `longshore run`, which `manager` describes.
profile: standard

# No image is published. Build infra/deploy/Dockerfile, push it, and name it here.
image:
  repository: longshore
  # Default: the chart's appVersion.
  tag: ''
  digest: ''
  pullPolicy: IfNotPresent
# The target `tools`, for the pools of `vulnerabilities` and `stack`. Default: `image`, with `-tools` after its tag.
toolsImage:
  repository: ''
  tag: ''
  digest: ''
imagePullSecrets: []

fullnameOverride: ''
commonLabels: {}

# rbac, fleet-rbac, config-audit, vulnerabilities, cis, stack, elastic, and the names in `definitions`.
functions: [rbac]
# Empty means all. With a list, namespaced permissions are Roles in those namespaces.
namespaces: []
# This cluster's name in logs, metrics and the console.
clusterName: ''
logLevel: info

# For every Longshore process. Functions' settings go here, since watchers and workers must agree on them.
# A value is a string, a number, a boolean or `{ valueFrom: ... }`.
env: {}
volumes: []
volumeMounts: []

# The settings of bundled functions that bear on permissions or isolation.
rbac:
  # Such as [view, ClusterRole/edit, Role/deployer]. Empty allows every role, which amounts to cluster-admin.
  allowedRoles: []
cis:
  # Where the scan Jobs run. It must exist, and admit privileged pods.
  namespace: ''
elastic:
  # Whether to install Longshore's CRDs for Elasticsearch and Kibana. By default Helm does, unless it finds ECK's.
  # Under `helm template` or Argo CD it cannot look, so say true, or false to keep ECK's.
  installCrds: auto
stack:
  # pod: each update runs in a pod of its own, in the Stack's namespace and cluster.
  # local: Pulumi runs in the workers, so `stack` needs exactly one namespace and a release of its own.
  runner: pod
  # For pod: runs Pulumi for a Stack that names no image. Default: Pulumi's own.
  image: ''
  # For pod: fetches the source, so every Stack's namespace must be able to pull it. Default: the workers' image.
  runnerImage: ''
  # For local: allows more than one namespace of one cluster.
  insecureNoNamespaceIsolation: false
  # For local: allows other functions in this release. A Stack's program can then steer their workers through Redis.
  insecureSharedRedis: false

# Your own functions. `longshore manifests values` prints both.
definitions: {}
customResourceDefinitions: {}

# The functions of `longshore deploy`, which docs/operate/deploy.md explains. The chart lets nobody write one.
deployedFunctions:
  enabled: true
  # The pool that runs them, with all of its permissions. A new name makes a pool that runs nothing else.
  # Default: that of the first function which can share its pool, a standing one before any other.
  pool: ''
  # What the gateway is to serve for them, beyond what `functions` need: validate, mutate, convert and triggers.
  serve: []

crds:
  # Helm upgrades them, and never deletes them.
  install: true
permissions:
  # False leaves out the roles and their bindings. The ServiceAccounts stay.
  create: true

hub:
  enabled: false
  clusterSources: [longshore]
  # The namespaces whose Secrets register clusters. Empty means all, and so every Secret of this cluster.
  tenants: []
  allowedServers: ['*']
  # CIDRs that tenants may not reach, beside the Services, pods and nodes that Longshore finds. Name your pods' range here.
  networks: []
  # Changes to the default quotas, as TENANT or TENANT/NAME: {bytes: 1Gi, keys: 50000, withheld: 1000}. Either name may be *.
  quotas: {}
  # Where functions run, as FUNCTION: SELECTOR.
  enable: {}
  # For members that the hub cannot dial: see docs/operate/agent.md.
  agents:
    # The https://host[:port] that their agents dial. It must lead to the Service NAME-agents, with TLS passed through.
    url: ''
    service:
      type: ClusterIP
      annotations: {}

# `watcher`, `worker`, `gateway` and `redis` also take nodeSelector, tolerations, affinity, topologySpreadConstraints,
# priorityClassName, podLabels, podAnnotations, podSecurityContext and securityContext. The first three also take env,
# volumes, volumeMounts, tmpSize and serviceAccountAnnotations.
watcher:
  replicas: 2
  resources:
    requests: { cpu: 100m, memory: 192Mi }
    limits: { memory: 512Mi }

# The defaults of every pool.
worker:
  # standing: a Deployment. keda: one that KEDA scales from zero.
  # jobs: `work --drain` in Jobs that KEDA starts. cron: the same on a schedule, without KEDA.
  mode: standing
  replicas: 2
  concurrency: 16
  shutdownGraceSeconds: 20
  resources:
    requests: { cpu: 100m, memory: 192Mi }
    limits: { memory: 512Mi }
  # For keda and jobs.
  autoscaling:
    minReplicas: 0
    maxReplicas: 10
    keysPerReplica: 200
    pollingSeconds: 5
    cooldownSeconds: 300
  # For jobs and cron.
  drain:
    # 0 lets a Job run until nothing is due.
    deadlineSeconds: 900
    # With no deadline, Kubernetes ends a Job after this long, even one that never started. 0 is never.
    backstopSeconds: 21600
    schedule: '* * * * *'

# Each function has a pool of its name. An entry here overrides `worker` for that pool, or with `functions: [a, b]`
# makes one pool for several. It may also have image, credentialsNamespace, egress and terminationGracePeriodSeconds.
# A pod with a tmpSize requests that much ephemeral-storage.
pools:
  vulnerabilities:
    tmpSize: 12Gi
    resources:
      requests: { cpu: 500m, memory: 1Gi }
      limits: { memory: 4Gi }
    drain: { deadlineSeconds: 0 }
  # With `stack.runner: local`, it has the larger defaults at the end of templates/_plan.tpl.
  stack: {}

# The small profile's Deployment. It takes `worker`, then its functions' `pools`, then this, with the fields of a pool.
manager:
  replicas: 1

gateway:
  enabled: true
  replicas: 2
  resources:
    requests: { cpu: 50m, memory: 192Mi }
    limits: { memory: 512Mi }
  # A Secret with the administrator's token under `token`. Default: a generated one.
  existingTokenSecret: ''
  # A kubernetes.io/tls Secret with which the API and the console are served over HTTPS.
  tlsSecret: ''
  service:
    type: ClusterIP
    annotations: {}

webhooks:
  # They are served by the gateway, if a function has any.
  enabled: true
  port: 9443
  # selfSigned, secret or certManager.
  certificate: selfSigned
  # For `secret`: holds tls.crt, tls.key and ca.crt.
  secretName: ''
  # For `certManager`: such as { kind: ClusterIssuer, name: internal }. Default: a CA of this release's own.
  issuerRef: {}
  # For a hub's members. Those with an agent need none of this.
  members:
    # The https://host[:port] that their API servers call. It must lead to the Service NAME-member-webhooks, with TLS
    # passed through.
    url: ''
    service:
      type: ClusterIP
      annotations: {}

redis:
  # False needs one of `external.url`, `external.sentinels` and `external.clusterNodes`.
  bundled: true
  # A Secret with the password. Default: a generated one for the bundled Redis, and none for another.
  existingSecret: ''
  existingSecretKey: password
  # Starts every key, so that releases can share a Redis. Default: NAMESPACE.NAME of this release.
  prefix: ''
  external:
    # redis:// or rediss://, without a password.
    url: ''
    sentinels: []
    sentinelMaster: mymaster
    # The key in `existingSecret` of the Sentinels' own password.
    sentinelPasswordKey: ''
    clusterNodes: []
    username: ''
    tls: false
    # A Secret with ca.crt, and one with a client's tls.crt and tls.key.
    caSecret: ''
    clientCertificateSecret: ''
  # The rest is for the bundled one.
  image:
    repository: redis
    tag: '8.8'
    digest: ''
  # Keep it well below the memory limit: at this size writes are refused, and at the limit Redis is killed.
  maxmemory: 640mb
  resources:
    requests: { cpu: 100m, memory: 256Mi }
    limits: { memory: 1Gi }
  # Without it, a restart of Redis costs a relist and loses nothing.
  persistence:
    enabled: false
    size: 4Gi
    storageClass: ''

podDisruptionBudgets:
  enabled: true

networkPolicy:
  enabled: true
  # Each is a list of NetworkPolicy peers. An empty one admits nobody.
  metricsFrom:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: monitoring }
  kedaFrom:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: keda }
  apiFrom: []
  # Who may send requests to the functions' triggers, such as your ingress controller.
  triggersFrom: []
  # The agents' addresses, or your ingress controller. Empty admits all.
  agentsFrom: []
  # The API servers' addresses. Empty admits all, since the chart cannot know them.
  webhooksFrom: []
  # The addresses of the members' API servers, or your ingress controller. Empty admits all.
  memberWebhooksFrom: []
  # Egress rules. Empty leaves egress open. With any, only DNS, the bundled Redis and these are allowed.
  egress: []

# docs/operate/operations.md explains these. The first two need the Prometheus Operator, which may select them by `labels`.
monitoring:
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s
    # With a hub: a Secret whose `token` may get the gateway's /metrics.
    tokenSecret: ''
    # With `gateway.tlsSecret`. Default: trust its ca.crt, and expect the name of the gateway's Service.
    tlsConfig: {}
  rules:
    enabled: false
    labels: {}
    # Added to every alert.
    alertLabels: {}
    # Where you publish docs/operate/operations.md. Each alert links to its section.
    runbookUrl: ''
    # Such as LongshoreBacklog: { threshold: 5000, for: 1h, severity: critical }, or { enabled: false }.
    alerts: {}
  dashboard:
    enabled: false
    labels: { grafana_dashboard: '1' }
    annotations: {}
