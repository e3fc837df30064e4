# Generated from the functions' definitions by `npm run chart`.
stack:
  entry: stack
  confined: true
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
          - secrets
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
          - source.toolkit.fluxcd.io
        resources:
          - buckets
          - externalartifacts
          - gitrepositories
          - ocirepositories
        verbs:
          - get
