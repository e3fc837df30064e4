# Generated from the functions' definitions by `npm run chart`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fleetrbacdefinitions.longshore.dev
spec:
  group: longshore.dev
  names:
    kind: FleetRBACDefinition
    listKind: FleetRBACDefinitionList
    plural: fleetrbacdefinitions
    singular: fleetrbacdefinition
    shortNames:
      - frbd
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - name: Ready
          jsonPath: .status.conditions[?(@.type=="Ready")].status
          type: string
        - name: Applied
          jsonPath: .status.summary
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
            spec:
              type: object
              properties:
                clusterSelector:
                  type: object
                  properties:
                    matchLabels:
                      type: object
                      additionalProperties:
                        type: string
                        nullable: true
                      x-kubernetes-validations:
                        - rule: size(self) > 0
                          message: has no label with a value; to select every cluster, leave matchLabels out
                      nullable: true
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
                        x-kubernetes-validations:
                          - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                            message: In and NotIn need values, and the other operators take none
                      maxItems: 64
                      nullable: true
                  description: Every term must hold, so {} selects every cluster.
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
                  description: As in an RBACDefinition.
              required:
                - clusterSelector
                - rbacBindings
            status:
              type: object
              properties:
                clusters:
                  type: array
                  items:
                    type: object
                    properties:
                      name:
                        type: string
                      state:
                        type: string
                        enum:
                          - Withdrawing
                          - Failed
                          - Conflict
                          - Unusable
                          - Unreachable
                          - Confined
                          - NotReady
                          - Paused
                          - Observed
                          - Pending
                          - Applied
                          - Removed
                      message:
                        type: string
                      uid:
                        type: string
                        description: Of the RBACDefinition in that cluster.
                      untouched:
                        type: boolean
                        description: Nothing was ever sent there, so there is nothing to withdraw.
                      removedAt:
                        type: string
                    required:
                      - name
                      - state
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                    - name
                  description: Each cluster that is selected, or may still hold a copy.
                summary:
                  type: string
                  description: Clusters where it is applied, of those selected.
                changedAt:
                  type: string
                  description: When the spec, or a cluster's state, last changed.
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
          description: An RBACDefinition for each of this namespace's clusters that a selector matches.
          x-kubernetes-validations:
            - rule: size(self.metadata.name) <= 63
              message: the name must be at most 63 characters
