# Generated from the functions' definitions by `npm run chart`.
rbac:
  entry: rbac
  confined: true
  dedicated: false
  controllers:
    - rbac
    - rbac-namespace
  crds:
    - rbacdefinitions.rbacmanager.reactiveops.io
  admission:
    - validate
  conversions: {}
  permissions:
    watcher:
      - scope: cluster
        apiGroups:
          - ""
        resources:
          - namespaces
        verbs:
          - get
          - list
          - watch
      - scope: cluster
        apiGroups:
          - rbacmanager.reactiveops.io
        resources:
          - rbacdefinitions
        verbs:
          - get
          - list
          - watch
      - scope: watched
        apiGroups:
          - ""
        resources:
          - serviceaccounts
        verbs:
          - get
          - list
          - watch
      - scope: watched
        apiGroups:
          - rbac.authorization.k8s.io
        resources:
          - rolebindings
        verbs:
          - get
          - list
          - watch
    worker:
      - scope: cluster
        apiGroups:
          - ""
        resources:
          - namespaces
        verbs:
          - get
          - list
          - watch
      - scope: cluster
        apiGroups:
          - rbacmanager.reactiveops.io
        resources:
          - rbacdefinitions
        verbs:
          - get
          - list
          - watch
      - scope: cluster
        apiGroups:
          - rbacmanager.reactiveops.io
        resources:
          - rbacdefinitions/finalizers
        verbs:
          - update
      - scope: cluster
        apiGroups:
          - rbacmanager.reactiveops.io
        resources:
          - rbacdefinitions/status
        verbs:
          - patch
      - scope: watched
        apiGroups:
          - ""
        resources:
          - events
        verbs:
          - create
      - scope: watched
        apiGroups:
          - ""
        resources:
          - serviceaccounts
        verbs:
          - get
          - list
          - watch
          - create
          - patch
          - delete
      - scope: watched
        apiGroups:
          - rbac.authorization.k8s.io
        resources:
          - clusterroles
          - roles
        verbs:
          - bind
      - scope: watched
        apiGroups:
          - rbac.authorization.k8s.io
        resources:
          - rolebindings
        verbs:
          - get
          - list
          - watch
          - create
          - patch
          - delete
      - scope: default
        apiGroups:
          - ""
        resources:
          - events
        verbs:
          - create
fleet-rbac:
  entry: fleet-rbac
  confined: true
  dedicated: false
  controllers:
    - fleet-rbac
    - fleet-rbac-patrol
  crds:
    - fleetrbacdefinitions.longshore.dev
  admission:
    - validate
  conversions: {}
  permissions:
    watcher:
      - scope: cluster
        apiGroups:
          - ""
        resources:
          - namespaces
        verbs:
          - get
          - list
          - watch
      - scope: watched
        apiGroups:
          - longshore.dev
        resources:
          - fleetrbacdefinitions
        verbs:
          - get
          - list
          - watch
    worker:
      - scope: cluster
        apiGroups:
          - ""
        resources:
          - namespaces
        verbs:
          - get
          - list
          - watch
      - scope: cluster
        apiGroups:
          - rbac.authorization.k8s.io
        resources:
          - clusterrolebindings
        verbs:
          - get
          - list
      - scope: cluster
        apiGroups:
          - rbacmanager.reactiveops.io
        resources:
          - rbacdefinitions
        verbs:
          - get
          - list
      - scope: watched
        apiGroups:
          - ""
        resources:
          - events
        verbs:
          - create
      - scope: watched
        apiGroups:
          - longshore.dev
        resources:
          - fleetrbacdefinitions
        verbs:
          - get
          - list
          - watch
          - patch
      - scope: watched
        apiGroups:
          - longshore.dev
        resources:
          - fleetrbacdefinitions/status
        verbs:
          - patch
      - scope: watched
        apiGroups:
          - rbac.authorization.k8s.io
        resources:
          - rolebindings
        verbs:
          - get
          - list
      - scope: default
        apiGroups:
          - ""
        resources:
          - events
        verbs:
          - create
config-audit:
  entry: config-audit
  confined: true
  dedicated: false
  controllers:
    - config-audit
  crds:
    - configauditreports.aquasecurity.github.io
    - rbacassessmentreports.aquasecurity.github.io
  admission: []
  conversions: {}
  permissions:
    watcher:
      - scope: watched
        apiGroups:
          - ""
        resources:
          - limitranges
          - pods
          - replicationcontrollers
          - resourcequotas
          - services
        verbs:
          - get
          - list
          - watch
      - scope: watched
        apiGroups:
          - apps
        resources:
          - daemonsets
          - deployments
          - replicasets
          - statefulsets
        verbs:
          - get
          - list
          - watch
      - scope: watched
        apiGroups:
          - aquasecurity.github.io
        resources:
          - configauditreports
          - rbacassessmentreports
        verbs:
          - get
          - list
          - watch
      - scope: watched
        apiGroups:
          - batch
        resources:
          - cronjobs
          - jobs
        verbs:
          - get
          - list
          - watch
      - scope: watched
        apiGroups:
          - networking.k8s.io
        resources:
          - ingresses
          - networkpolicies
        verbs:
          - get
          - list
          - watch
      - scope: watched
        apiGroups:
          - rbac.authorization.k8s.io
        resources:
          - rolebindings
          - roles
        verbs:
          - get
          - list
          - watch
    worker:
      - scope: watched
        apiGroups:
          - ""
        resources:
          - events
        verbs:
          - create
      - scope: watched
        apiGroups:
          - ""
        resources:
          - limitranges
          - pods
          - replicationcontrollers
          - resourcequotas
          - services
        verbs:
          - get
          - list
          - watch
      - scope: watched
        apiGroups:
          - apps
        resources:
          - daemonsets
          - deployments
          - replicasets
          - statefulsets
        verbs:
          - get
          - list
          - watch
      - scope: watched
        apiGroups:
          - aquasecurity.github.io
        resources:
          - configauditreports
          - rbacassessmentreports
        verbs:
          - get
          - list
          - watch
          - create
          - patch
          - delete
      - scope: watched
        apiGroups:
          - batch
        resources:
          - cronjobs
          - jobs
        verbs:
          - get
          - list
          - watch
      - scope: watched
        apiGroups:
          - networking.k8s.io
        resources:
          - ingresses
          - networkpolicies
        verbs:
          - get
          - list
          - watch
      - scope: watched
        apiGroups:
          - rbac.authorization.k8s.io
        resources:
          - rolebindings
          - roles
        verbs:
          - get
          - list
          - watch
vulnerabilities:
  entry: vulnerabilities
  confined: true
  dedicated: false
  controllers:
    - vulnerabilities
  crds:
    - exposedsecretreports.aquasecurity.github.io
    - vulnerabilityreports.aquasecurity.github.io
  admission: []
  conversions: {}
  permissions:
    watcher:
      - scope: watched
        apiGroups:
          - ""
        resources:
          - pods
          - replicationcontrollers
        verbs:
          - get
          - list
          - watch
      - scope: watched
        apiGroups:
          - apps
        resources:
          - daemonsets
          - replicasets
          - statefulsets
        verbs:
          - get
          - list
          - watch
      - scope: watched
        apiGroups:
          - aquasecurity.github.io
        resources:
          - exposedsecretreports
          - vulnerabilityreports
        verbs:
          - get
          - list
          - watch
      - scope: watched
        apiGroups:
          - batch
        resources:
          - cronjobs
          - jobs
        verbs:
          - get
          - list
          - watch
    worker:
      - scope: cluster
        apiGroups:
          - ""
        resources:
          - nodes
        verbs:
          - get
          - list
      - scope: watched
        apiGroups:
          - ""
        resources:
          - events
        verbs:
          - create
      - scope: watched
        apiGroups:
          - ""
        resources:
          - pods
          - replicationcontrollers
        verbs:
          - get
          - list
          - watch
      - scope: watched
        apiGroups:
          - ""
        resources:
          - secrets
          - serviceaccounts
        verbs:
          - get
          - list
      - scope: watched
        apiGroups:
          - apps
        resources:
          - daemonsets
          - replicasets
          - statefulsets
        verbs:
          - get
          - list
          - watch
      - scope: watched
        apiGroups:
          - aquasecurity.github.io
        resources:
          - exposedsecretreports
          - vulnerabilityreports
        verbs:
          - get
          - list
          - watch
          - create
          - patch
          - delete
      - scope: watched
        apiGroups:
          - batch
        resources:
          - cronjobs
          - jobs
        verbs:
          - get
          - list
          - watch
      - scope: default
        apiGroups:
          - ""
        resources:
          - events
        verbs:
          - create
cis:
  entry: cis
  confined: true
  dedicated: false
  controllers:
    - cis
  crds:
    - ciskubebenchreports.aquasecurity.github.io
  admission: []
  conversions: {}
  permissions:
    watcher:
      - scope: cluster
        apiGroups:
          - ""
        resources:
          - nodes
        verbs:
          - get
          - list
          - watch
      - scope: cluster
        apiGroups:
          - aquasecurity.github.io
        resources:
          - ciskubebenchreports
        verbs:
          - get
          - list
          - watch
      - scope: watched
        namespace: longshore-system
        apiGroups:
          - batch
        resources:
          - jobs
        verbs:
          - get
          - list
          - watch
    worker:
      - scope: cluster
        apiGroups:
          - ""
        resources:
          - nodes
        verbs:
          - get
          - list
          - watch
      - scope: cluster
        apiGroups:
          - aquasecurity.github.io
        resources:
          - ciskubebenchreports
        verbs:
          - get
          - list
          - watch
          - create
          - patch
          - delete
      - scope: default
        apiGroups:
          - ""
        resources:
          - events
        verbs:
          - create
      - scope: watched
        namespace: longshore-system
        apiGroups:
          - ""
        resources:
          - events
        verbs:
          - get
          - list
          - create
      - scope: watched
        namespace: longshore-system
        apiGroups:
          - ""
        resources:
          - pods
        verbs:
          - get
          - list
      - scope: watched
        namespace: longshore-system
        apiGroups:
          - ""
        resources:
          - pods/log
        verbs:
          - get
      - scope: watched
        namespace: longshore-system
        apiGroups:
          - batch
        resources:
          - jobs
        verbs:
          - get
          - list
          - watch
          - create
          - patch
          - delete
stack:
  entry: stack
  confined: true
  dedicated: false
  controllers:
    - stack
    - stack-program
    - stack-pod
  crds:
    - programs.pulumi.com
    - stackrecords.longshore.dev
    - stacks.pulumi.com
  admission: []
  conversions: {}
  permissions:
    watcher:
      - scope: watched
        apiGroups:
          - ""
        resources:
          - pods
        verbs:
          - get
          - list
          - watch
      - scope: watched
        apiGroups:
          - pulumi.com
        resources:
          - programs
          - stacks
        verbs:
          - get
          - list
          - watch
    worker:
      - scope: watched
        apiGroups:
          - ""
        resources:
          - configmaps
        verbs:
          - get
          - list
      - scope: watched
        apiGroups:
          - ""
        resources:
          - events
          - serviceaccounts/token
        verbs:
          - create
      - scope: watched
        apiGroups:
          - ""
        resources:
          - pods
        verbs:
          - get
          - list
          - watch
          - create
          - patch
          - delete
      - scope: watched
        apiGroups:
          - ""
        resources:
          - secrets
        verbs:
          - get
          - list
          - create
      - scope: watched
        apiGroups:
          - ""
        resources:
          - serviceaccounts
        verbs:
          - get
          - create
          - delete
      - scope: watched
        apiGroups:
          - longshore.dev
        resources:
          - stackrecords
        verbs:
          - get
          - create
      - scope: watched
        apiGroups:
          - longshore.dev
        resources:
          - stackrecords/status
        verbs:
          - patch
      - scope: watched
        apiGroups:
          - pulumi.com
        resources:
          - programs
        verbs:
          - get
          - list
          - watch
      - scope: watched
        apiGroups:
          - pulumi.com
        resources:
          - programs/status
          - stacks/status
        verbs:
          - patch
      - scope: watched
        apiGroups:
          - pulumi.com
        resources:
          - stacks
        verbs:
          - get
          - list
          - watch
          - patch
      - scope: watched
        apiGroups:
          - rbac.authorization.k8s.io
        resources:
          - rolebindings
          - roles
        verbs:
          - create
      - scope: watched
        apiGroups:
          - source.toolkit.fluxcd.io
        resources:
          - buckets
          - externalartifacts
          - gitrepositories
          - ocirepositories
        verbs:
          - get
elastic:
  entry: elastic
  confined: true
  dedicated: false
  controllers:
    - elasticsearch
    - kibana
  crds:
    - elasticsearches.elasticsearch.k8s.elastic.co
    - kibanas.kibana.k8s.elastic.co
  admission:
    - validate
  conversions: {}
  permissions:
    watcher:
      - scope: watched
        apiGroups:
          - ""
        resources:
          - configmaps
          - persistentvolumeclaims
          - pods
          - secrets
          - services
        verbs:
          - get
          - list
          - watch
      - scope: watched
        apiGroups:
          - apps
        resources:
          - deployments
          - statefulsets
        verbs:
          - get
          - list
          - watch
      - scope: watched
        apiGroups:
          - elasticsearch.k8s.elastic.co
        resources:
          - elasticsearches
        verbs:
          - get
          - list
          - watch
      - scope: watched
        apiGroups:
          - kibana.k8s.elastic.co
        resources:
          - kibanas
        verbs:
          - get
          - list
          - watch
      - scope: watched
        apiGroups:
          - policy
        resources:
          - poddisruptionbudgets
        verbs:
          - get
          - list
          - watch
    worker:
      - scope: watched
        apiGroups:
          - ""
        resources:
          - configmaps
          - secrets
          - services
        verbs:
          - get
          - list
          - watch
          - create
          - patch
          - delete
      - scope: watched
        apiGroups:
          - ""
        resources:
          - events
        verbs:
          - create
      - scope: watched
        apiGroups:
          - ""
        resources:
          - persistentvolumeclaims
        verbs:
          - get
          - list
          - watch
          - patch
          - delete
      - scope: watched
        apiGroups:
          - ""
        resources:
          - pods
        verbs:
          - get
          - list
          - watch
          - delete
      - scope: watched
        apiGroups:
          - ""
        resources:
          - pods/portforward
        verbs:
          - get
          - create
      - scope: watched
        apiGroups:
          - apps
        resources:
          - deployments
          - statefulsets
        verbs:
          - get
          - list
          - watch
          - create
          - patch
          - delete
      - scope: watched
        apiGroups:
          - elasticsearch.k8s.elastic.co
        resources:
          - elasticsearches
        verbs:
          - get
          - list
          - watch
          - patch
      - scope: watched
        apiGroups:
          - elasticsearch.k8s.elastic.co
        resources:
          - elasticsearches/finalizers
        verbs:
          - update
      - scope: watched
        apiGroups:
          - elasticsearch.k8s.elastic.co
        resources:
          - elasticsearches/status
        verbs:
          - patch
      - scope: watched
        apiGroups:
          - kibana.k8s.elastic.co
        resources:
          - kibanas
        verbs:
          - get
          - list
          - watch
          - patch
      - scope: watched
        apiGroups:
          - kibana.k8s.elastic.co
        resources:
          - kibanas/finalizers
        verbs:
          - update
      - scope: watched
        apiGroups:
          - kibana.k8s.elastic.co
        resources:
          - kibanas/status
        verbs:
          - patch
      - scope: watched
        apiGroups:
          - policy
        resources:
          - poddisruptionbudgets
        verbs:
          - get
          - list
          - watch
          - create
          - patch
          - delete
