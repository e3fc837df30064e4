# Generated from the functions' definitions by `npm run chart`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: functions.longshore.dev
spec:
  group: longshore.dev
  names:
    kind: Function
    listKind: FunctionList
    plural: functions
    singular: function
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - name: Ready
          jsonPath: .status.conditions[?(@.type=="Ready")].status
          type: string
        - name: Clusters
          jsonPath: .status.versions[?(@.role=="current")].count
          type: integer
        - name: Candidate
          jsonPath: .spec.candidate.mode
          type: string
        - name: Reason
          jsonPath: .status.conditions[?(@.type=="Ready")].reason
          type: string
        - name: Current
          jsonPath: .spec.current
          priority: 1
          type: string
        - name: Age
          jsonPath: .metadata.creationTimestamp
          type: date
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            apiVersion:
              type: string
            kind:
              type: string
            metadata:
              type: object
            spec:
              type: object
              properties:
                installation:
                  type: string
                  default: longshore
                  description: The --service-account of the installation that runs it, since several can share a namespace.
                current:
                  type: string
                  pattern: ^sha256:[0-9a-f]{64}$
                  description: The version that runs wherever no active candidate does.
                candidate:
                  type: object
                  properties:
                    digest:
                      type: string
                      pattern: ^sha256:[0-9a-f]{64}$
                    clusters:
                      type: object
                      properties:
                        matchLabels:
                          type: object
                          additionalProperties:
                            type: string
                        matchExpressions:
                          type: array
                          items:
                            type: object
                            properties:
                              key:
                                type: string
                              operator:
                                type: string
                                enum:
                                  - In
                                  - NotIn
                                  - Exists
                                  - DoesNotExist
                              values:
                                type: array
                                items:
                                  type: string
                            required:
                              - key
                              - operator
                      x-kubernetes-map-type: atomic
                      description: "Selects by the labels that --enable sees. Default: every cluster."
                    mode:
                      type: string
                      enum:
                        - active
                        - observe
                      description: active runs in place of the current version. observe runs beside it, and writes nothing.
                  required:
                    - digest
                    - mode
                history:
                  type: array
                  items:
                    type: string
                    pattern: ^sha256:[0-9a-f]{64}$
                  maxItems: 5
                  description: Earlier current versions, the latest first.
              x-kubernetes-validations:
                - rule: has(self.current) || has(self.candidate)
                  message: needs a current version or a candidate
            status:
              type: object
              properties:
                versions:
                  type: array
                  items:
                    type: object
                    properties:
                      digest:
                        type: string
                        pattern: ^sha256:[0-9a-f]{64}$
                      role:
                        type: string
                        enum:
                          - current
                          - candidate
                          - previous
                        description: A previous version goes on only while the one that should replace it cannot be loaded.
                      state:
                        type: string
                        enum:
                          - Running
                          - Observing
                          - Failed
                      error:
                        type: string
                        description: Why it cannot be loaded.
                      count:
                        type: integer
                        format: int64
                        description: How many clusters.
                      clusters:
                        type: array
                        items:
                          type: string
                        maxItems: 50
                        description: The first of them, as TENANT/NAME.
                    required:
                      - digest
                      - role
                      - state
                      - count
                      - clusters
                  maxItems: 4
                  description: Which version runs where.
                problems:
                  type: array
                  items:
                    type: object
                    properties:
                      digest:
                        type: string
                        pattern: ^sha256:[0-9a-f]{64}$
                      reason:
                        type: string
                        enum:
                          - MissingCrd
                          - MissingPermission
                      message:
                        type: string
                        description: What these clusters lack.
                      count:
                        type: integer
                        format: int64
                        description: How many clusters.
                      clusters:
                        type: array
                        items:
                          type: string
                        maxItems: 50
                        description: The first of them, as TENANT/NAME.
                    required:
                      - digest
                      - reason
                      - message
                      - count
                      - clusters
                  maxItems: 20
                conditions:
                  type: array
                  description: The latest observations of the state, one of each type.
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                    - type
                  items:
                    type: object
                    required:
                      - type
                      - status
                      - reason
                      - message
                      - lastTransitionTime
                    properties:
                      type:
                        type: string
                      status:
                        type: string
                        enum:
                          - "True"
                          - "False"
                          - Unknown
                      reason:
                        type: string
                      message:
                        type: string
                      lastTransitionTime:
                        type: string
                        format: date-time
                      observedGeneration:
                        type: integer
                        format: int64
                observedGeneration:
                  type: integer
                  format: int64
                  description: The metadata.generation that this status describes.
          required:
            - spec
          description: Code that Longshore runs with all the permissions of its workers. `longshore deploy` writes it.
