# Generated from the functions' definitions by `npm run chart`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: stacks.pulumi.com
spec:
  group: pulumi.com
  names:
    kind: Stack
    listKind: StackList
    plural: stacks
    singular: stack
    categories:
      - pulumi
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - name: Ready
          jsonPath: .status.conditions[?(@.type=="Ready")].status
          type: string
        - name: Last Update
          jsonPath: .status.lastUpdate.state
          type: string
        - name: Reconciling
          jsonPath: .status.conditions[?(@.type=="Reconciling")].reason
          type: string
        - name: Stalled
          jsonPath: .status.conditions[?(@.type=="Stalled")].reason
          type: string
        - name: Stack
          jsonPath: .spec.stack
          priority: 1
          type: string
        - name: Last Commit
          jsonPath: .status.lastUpdate.lastAttemptedCommit
          priority: 1
          type: string
        - name: Permalink
          jsonPath: .status.lastUpdate.permalink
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
                stack:
                  type: string
                  description: "The stack's name in the backend: NAME, ORG/NAME or ORG/PROJECT/NAME."
                backend:
                  type: string
                  description: "Where the state is kept, such as s3://bucket. Default: Pulumi Cloud."
                secretsProvider:
                  type: string
                  description: What encrypts the stack's secrets, such as awskms://alias/name.
                useLocalStackOnly:
                  type: boolean
                  description: Never create the stack in the backend.
                projectRepo:
                  type: string
                  description: The URL of a git repository.
                branch:
                  type: string
                  description: The branch to follow.
                commit:
                  type: string
                  description: The commit to deploy, in place of a branch.
                repoDir:
                  type: string
                  description: The directory of the repository that has Pulumi.yaml.
                shallow:
                  type: boolean
                  description: Fetch one commit without its history.
                gitAuth:
                  type: object
                  properties:
                    accessToken:
                      type: object
                      properties:
                        type:
                          type: string
                          description: Secret or Literal.
                        secret:
                          type: object
                          properties:
                            name:
                              type: string
                            key:
                              type: string
                            namespace:
                              type: string
                          required:
                            - name
                            - key
                        literal:
                          type: object
                          properties:
                            value:
                              type: string
                          required:
                            - value
                        env:
                          type: object
                          properties:
                            name:
                              type: string
                          required:
                            - name
                          description: "Not supported: it stalls the Stack."
                        filesystem:
                          type: object
                          properties:
                            path:
                              type: string
                          required:
                            - path
                          description: "Not supported: it stalls the Stack."
                      required:
                        - type
                    sshAuth:
                      type: object
                      properties:
                        sshPrivateKey:
                          type: object
                          properties:
                            type:
                              type: string
                              description: Secret or Literal.
                            secret:
                              type: object
                              properties:
                                name:
                                  type: string
                                key:
                                  type: string
                                namespace:
                                  type: string
                              required:
                                - name
                                - key
                            literal:
                              type: object
                              properties:
                                value:
                                  type: string
                              required:
                                - value
                            env:
                              type: object
                              properties:
                                name:
                                  type: string
                              required:
                                - name
                              description: "Not supported: it stalls the Stack."
                            filesystem:
                              type: object
                              properties:
                                path:
                                  type: string
                              required:
                                - path
                              description: "Not supported: it stalls the Stack."
                          required:
                            - type
                        password:
                          type: object
                          properties:
                            type:
                              type: string
                              description: Secret or Literal.
                            secret:
                              type: object
                              properties:
                                name:
                                  type: string
                                key:
                                  type: string
                                namespace:
                                  type: string
                              required:
                                - name
                                - key
                            literal:
                              type: object
                              properties:
                                value:
                                  type: string
                              required:
                                - value
                            env:
                              type: object
                              properties:
                                name:
                                  type: string
                              required:
                                - name
                              description: "Not supported: it stalls the Stack."
                            filesystem:
                              type: object
                              properties:
                                path:
                                  type: string
                              required:
                                - path
                              description: "Not supported: it stalls the Stack."
                          required:
                            - type
                      required:
                        - sshPrivateKey
                    basicAuth:
                      type: object
                      properties:
                        userName:
                          type: object
                          properties:
                            type:
                              type: string
                              description: Secret or Literal.
                            secret:
                              type: object
                              properties:
                                name:
                                  type: string
                                key:
                                  type: string
                                namespace:
                                  type: string
                              required:
                                - name
                                - key
                            literal:
                              type: object
                              properties:
                                value:
                                  type: string
                              required:
                                - value
                            env:
                              type: object
                              properties:
                                name:
                                  type: string
                              required:
                                - name
                              description: "Not supported: it stalls the Stack."
                            filesystem:
                              type: object
                              properties:
                                path:
                                  type: string
                              required:
                                - path
                              description: "Not supported: it stalls the Stack."
                          required:
                            - type
                        password:
                          type: object
                          properties:
                            type:
                              type: string
                              description: Secret or Literal.
                            secret:
                              type: object
                              properties:
                                name:
                                  type: string
                                key:
                                  type: string
                                namespace:
                                  type: string
                              required:
                                - name
                                - key
                            literal:
                              type: object
                              properties:
                                value:
                                  type: string
                              required:
                                - value
                            env:
                              type: object
                              properties:
                                name:
                                  type: string
                              required:
                                - name
                              description: "Not supported: it stalls the Stack."
                            filesystem:
                              type: object
                              properties:
                                path:
                                  type: string
                              required:
                                - path
                              description: "Not supported: it stalls the Stack."
                          required:
                            - type
                      required:
                        - userName
                        - password
                    githubApp:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: "Not supported: it stalls the Stack."
                gitAuthSecret:
                  type: string
                  description: "Deprecated: use gitAuth."
                fluxSource:
                  type: object
                  properties:
                    sourceRef:
                      type: object
                      properties:
                        apiVersion:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                      required:
                        - apiVersion
                        - kind
                        - name
                    dir:
                      type: string
                      description: The directory of the artifact that has Pulumi.yaml.
                  required:
                    - sourceRef
                programRef:
                  type: object
                  properties:
                    name:
                      type: string
                  required:
                    - name
                  description: A Program in the same namespace.
                config:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  description: Configuration values, each any JSON.
                configRef:
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      name:
                        type: string
                      key:
                        type: string
                      json:
                        type: boolean
                        description: Parse the value as JSON.
                    required:
                      - name
                      - key
                  description: Configuration from ConfigMaps.
                secretsRef:
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      type:
                        type: string
                        description: Secret or Literal.
                      secret:
                        type: object
                        properties:
                          name:
                            type: string
                          key:
                            type: string
                          namespace:
                            type: string
                        required:
                          - name
                          - key
                      literal:
                        type: object
                        properties:
                          value:
                            type: string
                        required:
                          - value
                      env:
                        type: object
                        properties:
                          name:
                            type: string
                        required:
                          - name
                        description: "Not supported: it stalls the Stack."
                      filesystem:
                        type: object
                        properties:
                          path:
                            type: string
                        required:
                          - path
                        description: "Not supported: it stalls the Stack."
                    required:
                      - type
                  description: Secret configuration.
                envRefs:
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      type:
                        type: string
                        description: Secret or Literal.
                      secret:
                        type: object
                        properties:
                          name:
                            type: string
                          key:
                            type: string
                          namespace:
                            type: string
                        required:
                          - name
                          - key
                      literal:
                        type: object
                        properties:
                          value:
                            type: string
                        required:
                          - value
                      env:
                        type: object
                        properties:
                          name:
                            type: string
                        required:
                          - name
                        description: "Not supported: it stalls the Stack."
                      filesystem:
                        type: object
                        properties:
                          path:
                            type: string
                        required:
                          - path
                        description: "Not supported: it stalls the Stack."
                    required:
                      - type
                  description: Environment variables for Pulumi and the program.
                environment:
                  type: array
                  items:
                    type: string
                  description: Pulumi ESC environments.
                secrets:
                  type: object
                  additionalProperties:
                    type: string
                  description: "Deprecated: use secretsRef."
                envs:
                  type: array
                  items:
                    type: string
                  description: "Deprecated: use envRefs."
                envSecrets:
                  type: array
                  items:
                    type: string
                  description: "Deprecated: use envRefs."
                accessTokenSecret:
                  type: string
                  description: "Deprecated: use envRefs."
                refresh:
                  type: boolean
                  description: Refresh the state before each update.
                expectNoRefreshChanges:
                  type: boolean
                  description: Fail if a refresh would find a change.
                preview:
                  type: boolean
                  description: Only preview. Nothing is applied or destroyed.
                targets:
                  type: array
                  items:
                    type: string
                  description: The URNs of the only resources to update.
                targetDependents:
                  type: boolean
                  description: Also update what depends on the targets.
                prerequisites:
                  type: array
                  items:
                    type: object
                    properties:
                      name:
                        type: string
                        description: A Stack in the same namespace.
                      requirement:
                        type: object
                        properties:
                          succeededWithinDuration:
                            type: string
                            description: Such as 1h. An older success is repeated first.
                    required:
                      - name
                  description: Stacks that must have succeeded first.
                destroyOnFinalize:
                  type: boolean
                  description: Destroy the resources when this object is deleted.
                runProgram:
                  type: boolean
                  description: Run the program during that destroy.
                resyncFrequencySeconds:
                  type: integer
                  format: int64
                  description: "How often to poll and resync. Default and least: 60."
                continueResyncOnCommitMatch:
                  type: boolean
                  description: Update at every resync, even if nothing has changed.
                retryMaxBackoffDurationSeconds:
                  type: integer
                  format: int64
                  description: "The longest wait for a retry. Default: a day."
                retryOnUpdateConflict:
                  type: boolean
                  description: Keep trying while something else has locked the stack.
                paths:
                  type: array
                  items:
                    type: string
                  description: "Not supported: it stalls the Stack."
                serviceAccountName:
                  type: string
                  description: "The account of the update's pod. Default: default."
                workspaceTemplate:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  description: "Shapes the update's pod: its image, env, resources and podTemplate."
                updateTemplate:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  description: Options of Pulumi's update, such as parallel or replace.
                workspaceReclaimPolicy:
                  type: string
                  description: Retain, the default, keeps an ended pod until the next update. Delete removes it after a success.
              required:
                - stack
              x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              properties:
                observedReconcileRequest:
                  type: string
                outputs:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  description: The outputs of the last successful update. A secret one is [secret].
                currentUpdate:
                  type: object
                  properties:
                    name:
                      type: string
                    generation:
                      type: integer
                      format: int64
                    reconcileRequest:
                      type: string
                    commit:
                      type: string
                  description: An update that has begun and has no result yet.
                lastUpdate:
                  type: object
                  properties:
                    name:
                      type: string
                    type:
                      type: string
                      description: up, preview or destroy.
                    state:
                      type: string
                      description: succeeded or failed.
                    message:
                      type: string
                    generation:
                      type: integer
                      format: int64
                    reconcileRequest:
                      type: string
                    lastAttemptedCommit:
                      type: string
                    lastSuccessfulCommit:
                      type: string
                    lastResyncTime:
                      type: string
                      description: When it ended.
                    permalink:
                      type: string
                    failures:
                      type: integer
                      format: int64
                      description: Failed attempts in a row at this generation, revision and request.
                projectInfo:
                  type: object
                  properties:
                    name:
                      type: string
                    runtime:
                      type: string
                    backend:
                      type: string
                  required:
                    - name
                    - runtime
                  description: What a destroy needs to know when the source is gone.
                deployments:
                  type: array
                  items:
                    type: object
                    properties:
                      id:
                        type: string
                        description: A digest of the backend, project and stack.
                      stack:
                        type: string
                      project:
                        type: object
                        properties:
                          name:
                            type: string
                          runtime:
                            type: string
                          backend:
                            type: string
                        required:
                          - name
                          - runtime
                    required:
                      - id
                      - stack
                      - project
                  description: The backend stacks that may have its resources, oldest first.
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
          description: A Pulumi stack that is kept deployed from its source. Generated by Longshore.
          x-kubernetes-validations:
            - rule: size(self.metadata.name) <= 42
              message: the name must have at most 42 characters
    - name: v1alpha1
      served: true
      storage: false
      deprecated: true
      deprecationWarning: pulumi.com/v1alpha1 Stack is deprecated. Use pulumi.com/v1.
      additionalPrinterColumns:
        - name: Ready
          jsonPath: .status.conditions[?(@.type=="Ready")].status
          type: string
        - name: Last Update
          jsonPath: .status.lastUpdate.state
          type: string
        - name: Reconciling
          jsonPath: .status.conditions[?(@.type=="Reconciling")].reason
          type: string
        - name: Stalled
          jsonPath: .status.conditions[?(@.type=="Stalled")].reason
          type: string
        - name: Stack
          jsonPath: .spec.stack
          priority: 1
          type: string
        - name: Last Commit
          jsonPath: .status.lastUpdate.lastAttemptedCommit
          priority: 1
          type: string
        - name: Permalink
          jsonPath: .status.lastUpdate.permalink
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
                stack:
                  type: string
                  description: "The stack's name in the backend: NAME, ORG/NAME or ORG/PROJECT/NAME."
                backend:
                  type: string
                  description: "Where the state is kept, such as s3://bucket. Default: Pulumi Cloud."
                secretsProvider:
                  type: string
                  description: What encrypts the stack's secrets, such as awskms://alias/name.
                useLocalStackOnly:
                  type: boolean
                  description: Never create the stack in the backend.
                projectRepo:
                  type: string
                  description: The URL of a git repository.
                branch:
                  type: string
                  description: The branch to follow.
                commit:
                  type: string
                  description: The commit to deploy, in place of a branch.
                repoDir:
                  type: string
                  description: The directory of the repository that has Pulumi.yaml.
                shallow:
                  type: boolean
                  description: Fetch one commit without its history.
                gitAuth:
                  type: object
                  properties:
                    accessToken:
                      type: object
                      properties:
                        type:
                          type: string
                          description: Secret or Literal.
                        secret:
                          type: object
                          properties:
                            name:
                              type: string
                            key:
                              type: string
                            namespace:
                              type: string
                          required:
                            - name
                            - key
                        literal:
                          type: object
                          properties:
                            value:
                              type: string
                          required:
                            - value
                        env:
                          type: object
                          properties:
                            name:
                              type: string
                          required:
                            - name
                          description: "Not supported: it stalls the Stack."
                        filesystem:
                          type: object
                          properties:
                            path:
                              type: string
                          required:
                            - path
                          description: "Not supported: it stalls the Stack."
                      required:
                        - type
                    sshAuth:
                      type: object
                      properties:
                        sshPrivateKey:
                          type: object
                          properties:
                            type:
                              type: string
                              description: Secret or Literal.
                            secret:
                              type: object
                              properties:
                                name:
                                  type: string
                                key:
                                  type: string
                                namespace:
                                  type: string
                              required:
                                - name
                                - key
                            literal:
                              type: object
                              properties:
                                value:
                                  type: string
                              required:
                                - value
                            env:
                              type: object
                              properties:
                                name:
                                  type: string
                              required:
                                - name
                              description: "Not supported: it stalls the Stack."
                            filesystem:
                              type: object
                              properties:
                                path:
                                  type: string
                              required:
                                - path
                              description: "Not supported: it stalls the Stack."
                          required:
                            - type
                        password:
                          type: object
                          properties:
                            type:
                              type: string
                              description: Secret or Literal.
                            secret:
                              type: object
                              properties:
                                name:
                                  type: string
                                key:
                                  type: string
                                namespace:
                                  type: string
                              required:
                                - name
                                - key
                            literal:
                              type: object
                              properties:
                                value:
                                  type: string
                              required:
                                - value
                            env:
                              type: object
                              properties:
                                name:
                                  type: string
                              required:
                                - name
                              description: "Not supported: it stalls the Stack."
                            filesystem:
                              type: object
                              properties:
                                path:
                                  type: string
                              required:
                                - path
                              description: "Not supported: it stalls the Stack."
                          required:
                            - type
                      required:
                        - sshPrivateKey
                    basicAuth:
                      type: object
                      properties:
                        userName:
                          type: object
                          properties:
                            type:
                              type: string
                              description: Secret or Literal.
                            secret:
                              type: object
                              properties:
                                name:
                                  type: string
                                key:
                                  type: string
                                namespace:
                                  type: string
                              required:
                                - name
                                - key
                            literal:
                              type: object
                              properties:
                                value:
                                  type: string
                              required:
                                - value
                            env:
                              type: object
                              properties:
                                name:
                                  type: string
                              required:
                                - name
                              description: "Not supported: it stalls the Stack."
                            filesystem:
                              type: object
                              properties:
                                path:
                                  type: string
                              required:
                                - path
                              description: "Not supported: it stalls the Stack."
                          required:
                            - type
                        password:
                          type: object
                          properties:
                            type:
                              type: string
                              description: Secret or Literal.
                            secret:
                              type: object
                              properties:
                                name:
                                  type: string
                                key:
                                  type: string
                                namespace:
                                  type: string
                              required:
                                - name
                                - key
                            literal:
                              type: object
                              properties:
                                value:
                                  type: string
                              required:
                                - value
                            env:
                              type: object
                              properties:
                                name:
                                  type: string
                              required:
                                - name
                              description: "Not supported: it stalls the Stack."
                            filesystem:
                              type: object
                              properties:
                                path:
                                  type: string
                              required:
                                - path
                              description: "Not supported: it stalls the Stack."
                          required:
                            - type
                      required:
                        - userName
                        - password
                    githubApp:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: "Not supported: it stalls the Stack."
                gitAuthSecret:
                  type: string
                  description: "Deprecated: use gitAuth."
                fluxSource:
                  type: object
                  properties:
                    sourceRef:
                      type: object
                      properties:
                        apiVersion:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                      required:
                        - apiVersion
                        - kind
                        - name
                    dir:
                      type: string
                      description: The directory of the artifact that has Pulumi.yaml.
                  required:
                    - sourceRef
                programRef:
                  type: object
                  properties:
                    name:
                      type: string
                  required:
                    - name
                  description: A Program in the same namespace.
                config:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  description: Configuration values, each any JSON.
                configRef:
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      name:
                        type: string
                      key:
                        type: string
                      json:
                        type: boolean
                        description: Parse the value as JSON.
                    required:
                      - name
                      - key
                  description: Configuration from ConfigMaps.
                secretsRef:
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      type:
                        type: string
                        description: Secret or Literal.
                      secret:
                        type: object
                        properties:
                          name:
                            type: string
                          key:
                            type: string
                          namespace:
                            type: string
                        required:
                          - name
                          - key
                      literal:
                        type: object
                        properties:
                          value:
                            type: string
                        required:
                          - value
                      env:
                        type: object
                        properties:
                          name:
                            type: string
                        required:
                          - name
                        description: "Not supported: it stalls the Stack."
                      filesystem:
                        type: object
                        properties:
                          path:
                            type: string
                        required:
                          - path
                        description: "Not supported: it stalls the Stack."
                    required:
                      - type
                  description: Secret configuration.
                envRefs:
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      type:
                        type: string
                        description: Secret or Literal.
                      secret:
                        type: object
                        properties:
                          name:
                            type: string
                          key:
                            type: string
                          namespace:
                            type: string
                        required:
                          - name
                          - key
                      literal:
                        type: object
                        properties:
                          value:
                            type: string
                        required:
                          - value
                      env:
                        type: object
                        properties:
                          name:
                            type: string
                        required:
                          - name
                        description: "Not supported: it stalls the Stack."
                      filesystem:
                        type: object
                        properties:
                          path:
                            type: string
                        required:
                          - path
                        description: "Not supported: it stalls the Stack."
                    required:
                      - type
                  description: Environment variables for Pulumi and the program.
                environment:
                  type: array
                  items:
                    type: string
                  description: Pulumi ESC environments.
                secrets:
                  type: object
                  additionalProperties:
                    type: string
                  description: "Deprecated: use secretsRef."
                envs:
                  type: array
                  items:
                    type: string
                  description: "Deprecated: use envRefs."
                envSecrets:
                  type: array
                  items:
                    type: string
                  description: "Deprecated: use envRefs."
                accessTokenSecret:
                  type: string
                  description: "Deprecated: use envRefs."
                refresh:
                  type: boolean
                  description: Refresh the state before each update.
                expectNoRefreshChanges:
                  type: boolean
                  description: Fail if a refresh would find a change.
                preview:
                  type: boolean
                  description: Only preview. Nothing is applied or destroyed.
                targets:
                  type: array
                  items:
                    type: string
                  description: The URNs of the only resources to update.
                targetDependents:
                  type: boolean
                  description: Also update what depends on the targets.
                prerequisites:
                  type: array
                  items:
                    type: object
                    properties:
                      name:
                        type: string
                        description: A Stack in the same namespace.
                      requirement:
                        type: object
                        properties:
                          succeededWithinDuration:
                            type: string
                            description: Such as 1h. An older success is repeated first.
                    required:
                      - name
                  description: Stacks that must have succeeded first.
                destroyOnFinalize:
                  type: boolean
                  description: Destroy the resources when this object is deleted.
                runProgram:
                  type: boolean
                  description: Run the program during that destroy.
                resyncFrequencySeconds:
                  type: integer
                  format: int64
                  description: "How often to poll and resync. Default and least: 60."
                continueResyncOnCommitMatch:
                  type: boolean
                  description: Update at every resync, even if nothing has changed.
                retryMaxBackoffDurationSeconds:
                  type: integer
                  format: int64
                  description: "The longest wait for a retry. Default: a day."
                retryOnUpdateConflict:
                  type: boolean
                  description: Keep trying while something else has locked the stack.
                paths:
                  type: array
                  items:
                    type: string
                  description: "Not supported: it stalls the Stack."
                serviceAccountName:
                  type: string
                  description: "The account of the update's pod. Default: default."
                workspaceTemplate:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  description: "Shapes the update's pod: its image, env, resources and podTemplate."
                updateTemplate:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  description: Options of Pulumi's update, such as parallel or replace.
                workspaceReclaimPolicy:
                  type: string
                  description: Retain, the default, keeps an ended pod until the next update. Delete removes it after a success.
              required:
                - stack
              x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              properties:
                observedReconcileRequest:
                  type: string
                outputs:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  description: The outputs of the last successful update. A secret one is [secret].
                currentUpdate:
                  type: object
                  properties:
                    name:
                      type: string
                    generation:
                      type: integer
                      format: int64
                    reconcileRequest:
                      type: string
                    commit:
                      type: string
                  description: An update that has begun and has no result yet.
                lastUpdate:
                  type: object
                  properties:
                    name:
                      type: string
                    type:
                      type: string
                      description: up, preview or destroy.
                    state:
                      type: string
                      description: succeeded or failed.
                    message:
                      type: string
                    generation:
                      type: integer
                      format: int64
                    reconcileRequest:
                      type: string
                    lastAttemptedCommit:
                      type: string
                    lastSuccessfulCommit:
                      type: string
                    lastResyncTime:
                      type: string
                      description: When it ended.
                    permalink:
                      type: string
                    failures:
                      type: integer
                      format: int64
                      description: Failed attempts in a row at this generation, revision and request.
                projectInfo:
                  type: object
                  properties:
                    name:
                      type: string
                    runtime:
                      type: string
                    backend:
                      type: string
                  required:
                    - name
                    - runtime
                  description: What a destroy needs to know when the source is gone.
                deployments:
                  type: array
                  items:
                    type: object
                    properties:
                      id:
                        type: string
                        description: A digest of the backend, project and stack.
                      stack:
                        type: string
                      project:
                        type: object
                        properties:
                          name:
                            type: string
                          runtime:
                            type: string
                          backend:
                            type: string
                        required:
                          - name
                          - runtime
                    required:
                      - id
                      - stack
                      - project
                  description: The backend stacks that may have its resources, oldest first.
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
          description: A Pulumi stack that is kept deployed from its source. Generated by Longshore.
          x-kubernetes-validations:
            - rule: size(self.metadata.name) <= 42
              message: the name must have at most 42 characters
