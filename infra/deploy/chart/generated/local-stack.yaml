# Generated from the functions' definitions by `npm run chart`.
stack:
  entry: stack
  confined: false
  dedicated: true
  controllers:
    - stack
    - stack-program
  crds:
    - programs.pulumi.com
    - stacks.pulumi.com
  admission: []
  conversions: {}
  permissions:
    watcher:
      - scope: cluster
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
      - scope: cluster
        apiGroups:
          - ""
        resources:
          - configmaps
          - secrets
        verbs:
          - get
          - list
      - scope: cluster
        apiGroups:
          - ""
        resources:
          - events
        verbs:
          - create
      - scope: cluster
        apiGroups:
          - pulumi.com
        resources:
          - programs
        verbs:
          - get
          - list
          - watch
      - scope: cluster
        apiGroups:
          - pulumi.com
        resources:
          - programs/status
          - stacks/status
        verbs:
          - patch
      - scope: cluster
        apiGroups:
          - pulumi.com
        resources:
          - stacks
        verbs:
          - get
          - list
          - watch
          - patch
      - scope: cluster
        apiGroups:
          - source.toolkit.fluxcd.io
        resources:
          - buckets
          - externalartifacts
          - gitrepositories
          - ocirepositories
        verbs:
          - get
