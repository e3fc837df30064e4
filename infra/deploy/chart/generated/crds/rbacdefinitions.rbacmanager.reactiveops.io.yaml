# Generated from the functions' definitions by `npm run chart`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rbacdefinitions.rbacmanager.reactiveops.io
spec:
  group: rbacmanager.reactiveops.io
  names:
    kind: RBACDefinition
    listKind: RBACDefinitionList
    plural: rbacdefinitions
    singular: rbacdefinition
    shortNames:
      - rbd
      - rbacdef
  scope: Cluster
  versions:
    - name: v1beta1
      served: true
      storage: true
      additionalPrinterColumns:
        - name: Ready
          jsonPath: .status.conditions[?(@.type=="Ready")].status
          type: string
        - name: Reason
          jsonPath: .status.conditions[?(@.type=="Ready")].reason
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
            rbacBindings:
              type: array
              items:
                type: object
                properties:
                  name:
                    type: string
                    description: Part of the name of each binding.
                  subjects:
                    type: array
                    items:
                      type: object
                      properties:
                        kind:
                          type: string
                          enum:
                            - Group
                            - ServiceAccount
                            - User
                        name:
                          type: string
                        namespace:
                          type: string
                          nullable: true
                          description: Where a ServiceAccount is. Without it, each RoleBinding means its own namespace's account.
                        imagePullSecrets:
                          type: array
                          items:
                            type: string
                          description: Added to the ServiceAccount. Secrets that others add stay.
                        automountServiceAccountToken:
                          type: boolean
                          description: Set on the ServiceAccount.
                        labels:
                          type: object
                          additionalProperties:
                            type: string
                          description: Set on the ServiceAccount.
                        annotations:
                          type: object
                          additionalProperties:
                            type: string
                          description: Set on the ServiceAccount.
                        create:
                          type: boolean
                          description: False binds a ServiceAccount that something else manages.
                        perNamespace:
                          type: boolean
                          description: True creates the ServiceAccount in each namespace that this entry's roleBindings reach.
                      required:
                        - kind
                        - name
                  clusterRoleBindings:
                    type: array
                    items:
                      type: object
                      properties:
                        clusterRole:
                          type: string
                      required:
                        - clusterRole
                  roleBindings:
                    type: array
                    items:
                      type: object
                      properties:
                        clusterRole:
                          type: string
                          description: The ClusterRole to grant. It wins over role.
                        role:
                          type: string
                          description: The Role to grant.
                        namespace:
                          type: string
                        namespaceSelector:
                          type: object
                          properties:
                            matchLabels:
                              type: object
                              additionalProperties:
                                type: string
                                nullable: true
                              nullable: true
                              description: "An empty map is invalid. To select every namespace, use matchNames: ['*']."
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
                                      - DoesNotExist
                                      - Exists
                                      - In
                                      - NotIn
                                  values:
                                    type: array
                                    items:
                                      type: string
                                required:
                                  - key
                                  - operator
                              nullable: true
                            matchNames:
                              type: array
                              items:
                                type: string
                              nullable: true
                              description: The name must match one of these patterns, where * is any text and ? is one character.
                          description: Every term must hold. It wins over namespace.
                required:
                  - name
                  - subjects
            status:
              type: object
              properties:
                problems:
                  type: array
                  items:
                    type: object
                    properties:
                      reason:
                        type: string
                        enum:
                          - Invalid
                          - RoleNotAllowed
                          - OutsideWatchedNamespaces
                          - Conflict
                          - NamespaceMissing
                          - NamespaceForbidden
                          - Pending
                          - ExistingAccount
                      message:
                        type: string
                      field:
                        type: string
                      namespace:
                        type: string
                    required:
                      - reason
                      - message
                  description: Where the cluster falls short of the definition, worst first.
                truncated:
                  type: boolean
                  description: There are more problems than are listed.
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
            - rbacBindings
          description: Grants roles to users, groups and ServiceAccounts, and creates those accounts.
