# Generated from the functions' definitions by `npm run chart`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clustercompliancereports.aquasecurity.github.io
spec:
  group: aquasecurity.github.io
  names:
    kind: ClusterComplianceReport
    listKind: ClusterComplianceReportList
    plural: clustercompliancereports
    singular: clustercompliancereport
    shortNames:
      - compliance
  scope: Cluster
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - name: Ready
          jsonPath: .status.conditions[?(@.type=="Ready")].status
          type: string
        - name: Fail
          jsonPath: .status.summary.failCount
          type: integer
        - name: Pass
          jsonPath: .status.summary.passCount
          type: integer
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
                cron:
                  type: string
                  description: When trivy-operator would count. Longshore counts as the findings change.
                reportType:
                  type: string
                  enum:
                    - summary
                    - all
                compliance:
                  type: object
                  properties:
                    id:
                      type: string
                    title:
                      type: string
                    description:
                      type: string
                    version:
                      type: string
                    platform:
                      type: string
                    type:
                      type: string
                    relatedResources:
                      type: array
                      items:
                        type: string
                    controls:
                      type: array
                      items:
                        type: object
                        properties:
                          id:
                            type: string
                          name:
                            type: string
                          description:
                            type: string
                          severity:
                            type: string
                            enum:
                              - CRITICAL
                              - HIGH
                              - MEDIUM
                              - LOW
                              - UNKNOWN
                          checks:
                            type: array
                            items:
                              type: object
                              properties:
                                id:
                                  type: string
                              required:
                                - id
                            description: The checks that decide it. Without any, a person must.
                          commands:
                            type: array
                            items:
                              type: object
                              properties:
                                id:
                                  type: string
                              required:
                                - id
                            description: For trivy-operator's node collector. Longshore runs none.
                          defaultStatus:
                            type: string
                            enum:
                              - PASS
                              - WARN
                              - FAIL
                        required:
                          - id
                          - name
                          - severity
                  required:
                    - id
                    - title
                    - description
                    - version
                    - platform
                    - type
                    - relatedResources
                    - controls
              required:
                - cron
                - reportType
                - compliance
            status:
              type: object
              properties:
                updateTimestamp:
                  type: string
                  format: date-time
                  pattern: ^(?:(?:\d\d[2468][048]|\d\d[13579][26]|\d\d0[48]|[02468][048]00|[13579][26]00)-02-29|\d{4}-(?:(?:0[13578]|1[02])-(?:0[1-9]|[12]\d|3[01])|(?:0[469]|11)-(?:0[1-9]|[12]\d|30)|(?:02)-(?:0[1-9]|1\d|2[0-8])))T(?:(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d+)?(?:Z))$
                  description: When the results last changed.
                summary:
                  type: object
                  properties:
                    passCount:
                      type: integer
                      format: int64
                    failCount:
                      type: integer
                      format: int64
                  description: Controls. One that is undecided is in neither count.
                summaryReport:
                  type: object
                  properties:
                    id:
                      type: string
                    title:
                      type: string
                    undecidedCount:
                      type: integer
                      format: int64
                      description: Controls that no check decides. They have no totalFail.
                    controlCheck:
                      type: array
                      items:
                        type: object
                        properties:
                          id:
                            type: string
                          name:
                            type: string
                          severity:
                            type: string
                          totalFail:
                            type: integer
                            format: int64
                detailReport:
                  type: object
                  properties:
                    id:
                      type: string
                    title:
                      type: string
                    description:
                      type: string
                    version:
                      type: string
                    relatedVersion:
                      type: array
                      items:
                        type: string
                    results:
                      type: array
                      items:
                        type: object
                        properties:
                          id:
                            type: string
                          name:
                            type: string
                          severity:
                            type: string
                          description:
                            type: string
                          status:
                            type: string
                          checks:
                            type: array
                            items:
                              type: object
                              properties:
                                checkID:
                                  type: string
                                title:
                                  type: string
                                description:
                                  type: string
                                severity:
                                  type: string
                                category:
                                  type: string
                                success:
                                  type: boolean
                                messages:
                                  type: array
                                  items:
                                    type: string
                                remediation:
                                  type: string
                                target:
                                  type: string
                              required:
                                - checkID
                                - severity
                                - success
                        required:
                          - checks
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
          description: How the cluster fares in the controls of one standard. Generated by Longshore.
