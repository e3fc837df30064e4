# Generated from the functions' definitions by `npm run chart`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: elasticsearches.elasticsearch.k8s.elastic.co
spec:
  group: elasticsearch.k8s.elastic.co
  names:
    kind: Elasticsearch
    listKind: ElasticsearchList
    plural: elasticsearches
    singular: elasticsearch
    shortNames:
      - es
    categories:
      - elastic
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - name: Health
          jsonPath: .status.health
          type: string
        - name: Nodes
          jsonPath: .status.availableNodes
          type: integer
        - name: Version
          jsonPath: .status.version
          type: string
        - name: Phase
          jsonPath: .status.phase
          type: string
        - name: Ready
          jsonPath: .status.conditions[?(@.type=="Ready")].status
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
                version:
                  type: string
                  description: Such as 9.1.0. It can only rise.
                image:
                  type: string
                  description: "Default: Elastic's image of that version."
                nodeSets:
                  type: array
                  items:
                    type: object
                    properties:
                      name:
                        type: string
                        description: A new name makes a new set, to which the data is moved.
                      count:
                        type: integer
                        format: int32
                        minimum: 0
                        maximum: 500
                      config:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        description: Settings, with dotted or nested keys.
                      resources:
                        type: object
                        properties:
                          claims:
                            type: array
                            items:
                              type: object
                              properties:
                                name:
                                  type: string
                                request:
                                  type: string
                              required:
                                - name
                            x-kubernetes-list-type: map
                            x-kubernetes-list-map-keys:
                              - name
                          limits:
                            type: object
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                              anyOf:
                                - type: integer
                                - type: string
                              pattern: ^[+-]?(\d+(\.\d*)?|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                          requests:
                            type: object
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                              anyOf:
                                - type: integer
                                - type: string
                              pattern: ^[+-]?(\d+(\.\d*)?|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                        description: The main container's requests and limits. They override those in podTemplate.
                      podTemplate:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        description: Merged over the default Pod. Containers, volumes and variables are matched by name.
                      volumeClaimTemplates:
                        type: array
                        items:
                          type: object
                          properties:
                            apiVersion:
                              type: string
                            kind:
                              type: string
                            metadata:
                              type: object
                              properties:
                                labels:
                                  type: object
                                  additionalProperties:
                                    type: string
                                annotations:
                                  type: object
                                  additionalProperties:
                                    type: string
                                name:
                                  type: string
                              required:
                                - name
                              x-kubernetes-preserve-unknown-fields: true
                            spec:
                              type: object
                              properties:
                                accessModes:
                                  type: array
                                  items:
                                    type: string
                                    enum:
                                      - ReadOnlyMany
                                      - ReadWriteMany
                                      - ReadWriteOnce
                                      - ReadWriteOncePod
                                dataSource:
                                  type: object
                                  properties:
                                    apiGroup:
                                      type: string
                                    kind:
                                      type: string
                                    name:
                                      type: string
                                  required:
                                    - kind
                                    - name
                                  x-kubernetes-map-type: atomic
                                dataSourceRef:
                                  type: object
                                  properties:
                                    apiGroup:
                                      type: string
                                    kind:
                                      type: string
                                    name:
                                      type: string
                                    namespace:
                                      type: string
                                  required:
                                    - kind
                                    - name
                                resources:
                                  type: object
                                  properties:
                                    limits:
                                      type: object
                                      additionalProperties:
                                        x-kubernetes-int-or-string: true
                                        anyOf:
                                          - type: integer
                                          - type: string
                                        pattern: ^[+-]?(\d+(\.\d*)?|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                                    requests:
                                      type: object
                                      additionalProperties:
                                        x-kubernetes-int-or-string: true
                                        anyOf:
                                          - type: integer
                                          - type: string
                                        pattern: ^[+-]?(\d+(\.\d*)?|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                                selector:
                                  type: object
                                  properties:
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
                                    matchLabels:
                                      type: object
                                      additionalProperties:
                                        type: string
                                  x-kubernetes-map-type: atomic
                                storageClassName:
                                  type: string
                                volumeAttributesClassName:
                                  type: string
                                volumeMode:
                                  type: string
                                  enum:
                                    - Block
                                    - Filesystem
                                    - ""
                                volumeName:
                                  type: string
                            status:
                              x-kubernetes-preserve-unknown-fields: true
                              nullable: true
                          required:
                            - metadata
                            - spec
                        description: "Default: 1Gi, named elasticsearch-data. A claim can later only grow."
                      zoneAwareness:
                        x-kubernetes-preserve-unknown-fields: true
                        nullable: true
                        description: Not supported by Longshore.
                    required:
                      - name
                  minItems: 1
                  description: Groups of like nodes. Each becomes a StatefulSet.
                http:
                  type: object
                  properties:
                    service:
                      type: object
                      properties:
                        metadata:
                          type: object
                          properties:
                            labels:
                              type: object
                              additionalProperties:
                                type: string
                            annotations:
                              type: object
                              additionalProperties:
                                type: string
                          x-kubernetes-preserve-unknown-fields: true
                        spec:
                          type: object
                          properties:
                            allocateLoadBalancerNodePorts:
                              type: boolean
                            clusterIP:
                              type: string
                            clusterIPs:
                              type: array
                              items:
                                type: string
                            externalIPs:
                              type: array
                              items:
                                type: string
                            externalName:
                              type: string
                            externalTrafficPolicy:
                              type: string
                              enum:
                                - Cluster
                                - Local
                                - ""
                            healthCheckNodePort:
                              type: integer
                              format: int32
                              minimum: -2147483648
                              maximum: 2147483647
                            internalTrafficPolicy:
                              type: string
                              enum:
                                - Cluster
                                - Local
                                - ""
                            ipFamilies:
                              type: array
                              items:
                                type: string
                                enum:
                                  - ""
                                  - IPv4
                                  - IPv6
                            ipFamilyPolicy:
                              type: string
                              enum:
                                - PreferDualStack
                                - RequireDualStack
                                - SingleStack
                                - ""
                            loadBalancerClass:
                              type: string
                            loadBalancerIP:
                              type: string
                            loadBalancerSourceRanges:
                              type: array
                              items:
                                type: string
                            ports:
                              type: array
                              items:
                                type: object
                                properties:
                                  appProtocol:
                                    type: string
                                  name:
                                    type: string
                                  nodePort:
                                    type: integer
                                    format: int32
                                    minimum: -2147483648
                                    maximum: 2147483647
                                  port:
                                    type: integer
                                    format: int32
                                    minimum: -2147483648
                                    maximum: 2147483647
                                  protocol:
                                    type: string
                                    enum:
                                      - SCTP
                                      - TCP
                                      - UDP
                                      - ""
                                    default: TCP
                                  targetPort:
                                    x-kubernetes-int-or-string: true
                                    anyOf:
                                      - type: integer
                                      - type: string
                                required:
                                  - port
                              x-kubernetes-list-type: map
                              x-kubernetes-list-map-keys:
                                - port
                                - protocol
                            publishNotReadyAddresses:
                              type: boolean
                            selector:
                              type: object
                              additionalProperties:
                                type: string
                              x-kubernetes-map-type: atomic
                            sessionAffinity:
                              type: string
                              enum:
                                - ClientIP
                                - None
                                - ""
                            sessionAffinityConfig:
                              type: object
                              properties:
                                clientIP:
                                  type: object
                                  properties:
                                    timeoutSeconds:
                                      type: integer
                                      format: int32
                                      minimum: -2147483648
                                      maximum: 2147483647
                            trafficDistribution:
                              type: string
                            type:
                              type: string
                              enum:
                                - ClusterIP
                                - ExternalName
                                - LoadBalancer
                                - NodePort
                                - ""
                    tls:
                      type: object
                      properties:
                        certificate:
                          type: object
                          properties:
                            secretName:
                              type: string
                        selfSignedCertificate:
                          type: object
                          properties:
                            disabled:
                              type: boolean
                              description: Serve plain HTTP, unless a certificate is given.
                            subjectAltNames:
                              type: array
                              items:
                                type: object
                                properties:
                                  dns:
                                    type: string
                                  ip:
                                    type: string
                        client:
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                          description: Not supported by Longshore.
                  description: The Service that clients use, and its certificate.
                transport:
                  type: object
                  properties:
                    service:
                      type: object
                      properties:
                        metadata:
                          type: object
                          properties:
                            labels:
                              type: object
                              additionalProperties:
                                type: string
                            annotations:
                              type: object
                              additionalProperties:
                                type: string
                          x-kubernetes-preserve-unknown-fields: true
                        spec:
                          type: object
                          properties:
                            allocateLoadBalancerNodePorts:
                              type: boolean
                            clusterIP:
                              type: string
                            clusterIPs:
                              type: array
                              items:
                                type: string
                            externalIPs:
                              type: array
                              items:
                                type: string
                            externalName:
                              type: string
                            externalTrafficPolicy:
                              type: string
                              enum:
                                - Cluster
                                - Local
                                - ""
                            healthCheckNodePort:
                              type: integer
                              format: int32
                              minimum: -2147483648
                              maximum: 2147483647
                            internalTrafficPolicy:
                              type: string
                              enum:
                                - Cluster
                                - Local
                                - ""
                            ipFamilies:
                              type: array
                              items:
                                type: string
                                enum:
                                  - ""
                                  - IPv4
                                  - IPv6
                            ipFamilyPolicy:
                              type: string
                              enum:
                                - PreferDualStack
                                - RequireDualStack
                                - SingleStack
                                - ""
                            loadBalancerClass:
                              type: string
                            loadBalancerIP:
                              type: string
                            loadBalancerSourceRanges:
                              type: array
                              items:
                                type: string
                            ports:
                              type: array
                              items:
                                type: object
                                properties:
                                  appProtocol:
                                    type: string
                                  name:
                                    type: string
                                  nodePort:
                                    type: integer
                                    format: int32
                                    minimum: -2147483648
                                    maximum: 2147483647
                                  port:
                                    type: integer
                                    format: int32
                                    minimum: -2147483648
                                    maximum: 2147483647
                                  protocol:
                                    type: string
                                    enum:
                                      - SCTP
                                      - TCP
                                      - UDP
                                      - ""
                                    default: TCP
                                  targetPort:
                                    x-kubernetes-int-or-string: true
                                    anyOf:
                                      - type: integer
                                      - type: string
                                required:
                                  - port
                              x-kubernetes-list-type: map
                              x-kubernetes-list-map-keys:
                                - port
                                - protocol
                            publishNotReadyAddresses:
                              type: boolean
                            selector:
                              type: object
                              additionalProperties:
                                type: string
                              x-kubernetes-map-type: atomic
                            sessionAffinity:
                              type: string
                              enum:
                                - ClientIP
                                - None
                                - ""
                            sessionAffinityConfig:
                              type: object
                              properties:
                                clientIP:
                                  type: object
                                  properties:
                                    timeoutSeconds:
                                      type: integer
                                      format: int32
                                      minimum: -2147483648
                                      maximum: 2147483647
                            trafficDistribution:
                              type: string
                            type:
                              type: string
                              enum:
                                - ClusterIP
                                - ExternalName
                                - LoadBalancer
                                - NodePort
                                - ""
                    tls:
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                      description: Not supported by Longshore.
                secureSettings:
                  type: array
                  items:
                    type: object
                    properties:
                      secretName:
                        type: string
                      entries:
                        type: array
                        items:
                          type: object
                          properties:
                            key:
                              type: string
                            path:
                              type: string
                          required:
                            - key
                    required:
                      - secretName
                  description: Secrets whose keys go into the keystore. With entries, only those, each renamed to its path.
                auth:
                  type: object
                  properties:
                    fileRealm:
                      type: array
                      items:
                        type: object
                        properties:
                          secretName:
                            type: string
                    roles:
                      type: array
                      items:
                        type: object
                        properties:
                          secretName:
                            type: string
                    disableElasticUser:
                      type: boolean
                  description: Secrets with more users and roles.
                updateStrategy:
                  type: object
                  properties:
                    changeBudget:
                      type: object
                      properties:
                        maxUnavailable:
                          type: integer
                          format: int32
                          minimum: -2147483648
                          maximum: 2147483647
                          description: "Default: 1. Negative for no limit."
                        maxSurge:
                          type: integer
                          format: int32
                          minimum: -2147483648
                          maximum: 2147483647
                          description: "Pods beyond the wanted number. Default, or negative: no limit."
                podDisruptionBudget:
                  type: object
                  properties:
                    metadata:
                      type: object
                      properties:
                        labels:
                          type: object
                          additionalProperties:
                            type: string
                        annotations:
                          type: object
                          additionalProperties:
                            type: string
                      x-kubernetes-preserve-unknown-fields: true
                    spec:
                      type: object
                      properties:
                        minAvailable:
                          x-kubernetes-int-or-string: true
                          anyOf:
                            - type: integer
                            - type: string
                        maxUnavailable:
                          x-kubernetes-int-or-string: true
                          anyOf:
                            - type: integer
                            - type: string
                        selector:
                          type: object
                          properties:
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
                            matchLabels:
                              type: object
                              additionalProperties:
                                type: string
                          x-kubernetes-map-type: atomic
                        unhealthyPodEvictionPolicy:
                          type: string
                  description: Replaces the default budget. If empty, there is none.
                volumeClaimDeletePolicy:
                  type: string
                  enum:
                    - DeleteOnScaledownAndClusterDeletion
                    - DeleteOnScaledownOnly
                  description: By default, deleting the cluster deletes its data.
                revisionHistoryLimit:
                  type: integer
                  format: int32
                  minimum: 0
                  maximum: 2147483647
                serviceAccountName:
                  type: string
                  description: "Has no effect: only remoteClusters would use it."
                remoteClusters:
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
                  description: Not supported by Longshore.
                remoteClusterServer:
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
                  description: Not supported by Longshore.
                monitoring:
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
                  description: Not supported by Longshore.
              required:
                - version
                - nodeSets
            status:
              type: object
              properties:
                health:
                  type: string
                  enum:
                    - green
                    - yellow
                    - red
                    - unknown
                availableNodes:
                  type: integer
                  format: int32
                  minimum: -2147483648
                  maximum: 2147483647
                  description: The Pods that are ready.
                version:
                  type: string
                  description: The lowest version that runs.
                phase:
                  type: string
                  enum:
                    - Ready
                    - ApplyingChanges
                    - MigratingData
                    - Stalled
                    - Invalid
                inProgressOperations:
                  type: object
                  properties:
                    downscale:
                      type: object
                      properties:
                        nodes:
                          type: array
                          items:
                            type: object
                            properties:
                              name:
                                type: string
                              shutdownStatus:
                                type: string
                            required:
                              - name
                              - shutdownStatus
                    upgrade:
                      type: object
                    upscale:
                      type: object
                  required:
                    - downscale
                    - upgrade
                    - upscale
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
          description: An Elasticsearch cluster. Generated by Longshore.
    - name: v1beta1
      served: true
      storage: false
      additionalPrinterColumns:
        - name: Health
          jsonPath: .status.health
          type: string
        - name: Nodes
          jsonPath: .status.availableNodes
          type: integer
        - name: Version
          jsonPath: .status.version
          type: string
        - name: Phase
          jsonPath: .status.phase
          type: string
        - name: Ready
          jsonPath: .status.conditions[?(@.type=="Ready")].status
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
                version:
                  type: string
                  description: Such as 9.1.0. It can only rise.
                image:
                  type: string
                  description: "Default: Elastic's image of that version."
                nodeSets:
                  type: array
                  items:
                    type: object
                    properties:
                      name:
                        type: string
                        description: A new name makes a new set, to which the data is moved.
                      count:
                        type: integer
                        format: int32
                        minimum: 0
                        maximum: 500
                      config:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        description: Settings, with dotted or nested keys.
                      resources:
                        type: object
                        properties:
                          claims:
                            type: array
                            items:
                              type: object
                              properties:
                                name:
                                  type: string
                                request:
                                  type: string
                              required:
                                - name
                            x-kubernetes-list-type: map
                            x-kubernetes-list-map-keys:
                              - name
                          limits:
                            type: object
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                              anyOf:
                                - type: integer
                                - type: string
                              pattern: ^[+-]?(\d+(\.\d*)?|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                          requests:
                            type: object
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                              anyOf:
                                - type: integer
                                - type: string
                              pattern: ^[+-]?(\d+(\.\d*)?|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                        description: The main container's requests and limits. They override those in podTemplate.
                      podTemplate:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        description: Merged over the default Pod. Containers, volumes and variables are matched by name.
                      volumeClaimTemplates:
                        type: array
                        items:
                          type: object
                          properties:
                            apiVersion:
                              type: string
                            kind:
                              type: string
                            metadata:
                              type: object
                              properties:
                                labels:
                                  type: object
                                  additionalProperties:
                                    type: string
                                annotations:
                                  type: object
                                  additionalProperties:
                                    type: string
                                name:
                                  type: string
                              required:
                                - name
                              x-kubernetes-preserve-unknown-fields: true
                            spec:
                              type: object
                              properties:
                                accessModes:
                                  type: array
                                  items:
                                    type: string
                                    enum:
                                      - ReadOnlyMany
                                      - ReadWriteMany
                                      - ReadWriteOnce
                                      - ReadWriteOncePod
                                dataSource:
                                  type: object
                                  properties:
                                    apiGroup:
                                      type: string
                                    kind:
                                      type: string
                                    name:
                                      type: string
                                  required:
                                    - kind
                                    - name
                                  x-kubernetes-map-type: atomic
                                dataSourceRef:
                                  type: object
                                  properties:
                                    apiGroup:
                                      type: string
                                    kind:
                                      type: string
                                    name:
                                      type: string
                                    namespace:
                                      type: string
                                  required:
                                    - kind
                                    - name
                                resources:
                                  type: object
                                  properties:
                                    limits:
                                      type: object
                                      additionalProperties:
                                        x-kubernetes-int-or-string: true
                                        anyOf:
                                          - type: integer
                                          - type: string
                                        pattern: ^[+-]?(\d+(\.\d*)?|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                                    requests:
                                      type: object
                                      additionalProperties:
                                        x-kubernetes-int-or-string: true
                                        anyOf:
                                          - type: integer
                                          - type: string
                                        pattern: ^[+-]?(\d+(\.\d*)?|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                                selector:
                                  type: object
                                  properties:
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
                                    matchLabels:
                                      type: object
                                      additionalProperties:
                                        type: string
                                  x-kubernetes-map-type: atomic
                                storageClassName:
                                  type: string
                                volumeAttributesClassName:
                                  type: string
                                volumeMode:
                                  type: string
                                  enum:
                                    - Block
                                    - Filesystem
                                    - ""
                                volumeName:
                                  type: string
                            status:
                              x-kubernetes-preserve-unknown-fields: true
                              nullable: true
                          required:
                            - metadata
                            - spec
                        description: "Default: 1Gi, named elasticsearch-data. A claim can later only grow."
                      zoneAwareness:
                        x-kubernetes-preserve-unknown-fields: true
                        nullable: true
                        description: Not supported by Longshore.
                    required:
                      - name
                  minItems: 1
                  description: Groups of like nodes. Each becomes a StatefulSet.
                http:
                  type: object
                  properties:
                    service:
                      type: object
                      properties:
                        metadata:
                          type: object
                          properties:
                            labels:
                              type: object
                              additionalProperties:
                                type: string
                            annotations:
                              type: object
                              additionalProperties:
                                type: string
                          x-kubernetes-preserve-unknown-fields: true
                        spec:
                          type: object
                          properties:
                            allocateLoadBalancerNodePorts:
                              type: boolean
                            clusterIP:
                              type: string
                            clusterIPs:
                              type: array
                              items:
                                type: string
                            externalIPs:
                              type: array
                              items:
                                type: string
                            externalName:
                              type: string
                            externalTrafficPolicy:
                              type: string
                              enum:
                                - Cluster
                                - Local
                                - ""
                            healthCheckNodePort:
                              type: integer
                              format: int32
                              minimum: -2147483648
                              maximum: 2147483647
                            internalTrafficPolicy:
                              type: string
                              enum:
                                - Cluster
                                - Local
                                - ""
                            ipFamilies:
                              type: array
                              items:
                                type: string
                                enum:
                                  - ""
                                  - IPv4
                                  - IPv6
                            ipFamilyPolicy:
                              type: string
                              enum:
                                - PreferDualStack
                                - RequireDualStack
                                - SingleStack
                                - ""
                            loadBalancerClass:
                              type: string
                            loadBalancerIP:
                              type: string
                            loadBalancerSourceRanges:
                              type: array
                              items:
                                type: string
                            ports:
                              type: array
                              items:
                                type: object
                                properties:
                                  appProtocol:
                                    type: string
                                  name:
                                    type: string
                                  nodePort:
                                    type: integer
                                    format: int32
                                    minimum: -2147483648
                                    maximum: 2147483647
                                  port:
                                    type: integer
                                    format: int32
                                    minimum: -2147483648
                                    maximum: 2147483647
                                  protocol:
                                    type: string
                                    enum:
                                      - SCTP
                                      - TCP
                                      - UDP
                                      - ""
                                    default: TCP
                                  targetPort:
                                    x-kubernetes-int-or-string: true
                                    anyOf:
                                      - type: integer
                                      - type: string
                                required:
                                  - port
                              x-kubernetes-list-type: map
                              x-kubernetes-list-map-keys:
                                - port
                                - protocol
                            publishNotReadyAddresses:
                              type: boolean
                            selector:
                              type: object
                              additionalProperties:
                                type: string
                              x-kubernetes-map-type: atomic
                            sessionAffinity:
                              type: string
                              enum:
                                - ClientIP
                                - None
                                - ""
                            sessionAffinityConfig:
                              type: object
                              properties:
                                clientIP:
                                  type: object
                                  properties:
                                    timeoutSeconds:
                                      type: integer
                                      format: int32
                                      minimum: -2147483648
                                      maximum: 2147483647
                            trafficDistribution:
                              type: string
                            type:
                              type: string
                              enum:
                                - ClusterIP
                                - ExternalName
                                - LoadBalancer
                                - NodePort
                                - ""
                    tls:
                      type: object
                      properties:
                        certificate:
                          type: object
                          properties:
                            secretName:
                              type: string
                        selfSignedCertificate:
                          type: object
                          properties:
                            disabled:
                              type: boolean
                              description: Serve plain HTTP, unless a certificate is given.
                            subjectAltNames:
                              type: array
                              items:
                                type: object
                                properties:
                                  dns:
                                    type: string
                                  ip:
                                    type: string
                        client:
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                          description: Not supported by Longshore.
                  description: The Service that clients use, and its certificate.
                transport:
                  type: object
                  properties:
                    service:
                      type: object
                      properties:
                        metadata:
                          type: object
                          properties:
                            labels:
                              type: object
                              additionalProperties:
                                type: string
                            annotations:
                              type: object
                              additionalProperties:
                                type: string
                          x-kubernetes-preserve-unknown-fields: true
                        spec:
                          type: object
                          properties:
                            allocateLoadBalancerNodePorts:
                              type: boolean
                            clusterIP:
                              type: string
                            clusterIPs:
                              type: array
                              items:
                                type: string
                            externalIPs:
                              type: array
                              items:
                                type: string
                            externalName:
                              type: string
                            externalTrafficPolicy:
                              type: string
                              enum:
                                - Cluster
                                - Local
                                - ""
                            healthCheckNodePort:
                              type: integer
                              format: int32
                              minimum: -2147483648
                              maximum: 2147483647
                            internalTrafficPolicy:
                              type: string
                              enum:
                                - Cluster
                                - Local
                                - ""
                            ipFamilies:
                              type: array
                              items:
                                type: string
                                enum:
                                  - ""
                                  - IPv4
                                  - IPv6
                            ipFamilyPolicy:
                              type: string
                              enum:
                                - PreferDualStack
                                - RequireDualStack
                                - SingleStack
                                - ""
                            loadBalancerClass:
                              type: string
                            loadBalancerIP:
                              type: string
                            loadBalancerSourceRanges:
                              type: array
                              items:
                                type: string
                            ports:
                              type: array
                              items:
                                type: object
                                properties:
                                  appProtocol:
                                    type: string
                                  name:
                                    type: string
                                  nodePort:
                                    type: integer
                                    format: int32
                                    minimum: -2147483648
                                    maximum: 2147483647
                                  port:
                                    type: integer
                                    format: int32
                                    minimum: -2147483648
                                    maximum: 2147483647
                                  protocol:
                                    type: string
                                    enum:
                                      - SCTP
                                      - TCP
                                      - UDP
                                      - ""
                                    default: TCP
                                  targetPort:
                                    x-kubernetes-int-or-string: true
                                    anyOf:
                                      - type: integer
                                      - type: string
                                required:
                                  - port
                              x-kubernetes-list-type: map
                              x-kubernetes-list-map-keys:
                                - port
                                - protocol
                            publishNotReadyAddresses:
                              type: boolean
                            selector:
                              type: object
                              additionalProperties:
                                type: string
                              x-kubernetes-map-type: atomic
                            sessionAffinity:
                              type: string
                              enum:
                                - ClientIP
                                - None
                                - ""
                            sessionAffinityConfig:
                              type: object
                              properties:
                                clientIP:
                                  type: object
                                  properties:
                                    timeoutSeconds:
                                      type: integer
                                      format: int32
                                      minimum: -2147483648
                                      maximum: 2147483647
                            trafficDistribution:
                              type: string
                            type:
                              type: string
                              enum:
                                - ClusterIP
                                - ExternalName
                                - LoadBalancer
                                - NodePort
                                - ""
                    tls:
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                      description: Not supported by Longshore.
                secureSettings:
                  type: array
                  items:
                    type: object
                    properties:
                      secretName:
                        type: string
                      entries:
                        type: array
                        items:
                          type: object
                          properties:
                            key:
                              type: string
                            path:
                              type: string
                          required:
                            - key
                    required:
                      - secretName
                  description: Secrets whose keys go into the keystore. With entries, only those, each renamed to its path.
                auth:
                  type: object
                  properties:
                    fileRealm:
                      type: array
                      items:
                        type: object
                        properties:
                          secretName:
                            type: string
                    roles:
                      type: array
                      items:
                        type: object
                        properties:
                          secretName:
                            type: string
                    disableElasticUser:
                      type: boolean
                  description: Secrets with more users and roles.
                updateStrategy:
                  type: object
                  properties:
                    changeBudget:
                      type: object
                      properties:
                        maxUnavailable:
                          type: integer
                          format: int32
                          minimum: -2147483648
                          maximum: 2147483647
                          description: "Default: 1. Negative for no limit."
                        maxSurge:
                          type: integer
                          format: int32
                          minimum: -2147483648
                          maximum: 2147483647
                          description: "Pods beyond the wanted number. Default, or negative: no limit."
                podDisruptionBudget:
                  type: object
                  properties:
                    metadata:
                      type: object
                      properties:
                        labels:
                          type: object
                          additionalProperties:
                            type: string
                        annotations:
                          type: object
                          additionalProperties:
                            type: string
                      x-kubernetes-preserve-unknown-fields: true
                    spec:
                      type: object
                      properties:
                        minAvailable:
                          x-kubernetes-int-or-string: true
                          anyOf:
                            - type: integer
                            - type: string
                        maxUnavailable:
                          x-kubernetes-int-or-string: true
                          anyOf:
                            - type: integer
                            - type: string
                        selector:
                          type: object
                          properties:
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
                            matchLabels:
                              type: object
                              additionalProperties:
                                type: string
                          x-kubernetes-map-type: atomic
                        unhealthyPodEvictionPolicy:
                          type: string
                  description: Replaces the default budget. If empty, there is none.
                volumeClaimDeletePolicy:
                  type: string
                  enum:
                    - DeleteOnScaledownAndClusterDeletion
                    - DeleteOnScaledownOnly
                  description: By default, deleting the cluster deletes its data.
                revisionHistoryLimit:
                  type: integer
                  format: int32
                  minimum: 0
                  maximum: 2147483647
                serviceAccountName:
                  type: string
                  description: "Has no effect: only remoteClusters would use it."
                remoteClusters:
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
                  description: Not supported by Longshore.
                remoteClusterServer:
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
                  description: Not supported by Longshore.
                monitoring:
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
                  description: Not supported by Longshore.
              required:
                - version
                - nodeSets
            status:
              type: object
              properties:
                health:
                  type: string
                  enum:
                    - green
                    - yellow
                    - red
                    - unknown
                availableNodes:
                  type: integer
                  format: int32
                  minimum: -2147483648
                  maximum: 2147483647
                  description: The Pods that are ready.
                version:
                  type: string
                  description: The lowest version that runs.
                phase:
                  type: string
                  enum:
                    - Ready
                    - ApplyingChanges
                    - MigratingData
                    - Stalled
                    - Invalid
                inProgressOperations:
                  type: object
                  properties:
                    downscale:
                      type: object
                      properties:
                        nodes:
                          type: array
                          items:
                            type: object
                            properties:
                              name:
                                type: string
                              shutdownStatus:
                                type: string
                            required:
                              - name
                              - shutdownStatus
                    upgrade:
                      type: object
                    upscale:
                      type: object
                  required:
                    - downscale
                    - upgrade
                    - upscale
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
          description: An Elasticsearch cluster. Generated by Longshore.
    - name: v1alpha1
      served: false
      storage: false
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
          description: Generated by Longshore.
