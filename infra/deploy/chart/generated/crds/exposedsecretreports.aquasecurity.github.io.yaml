# Generated from the functions' definitions by `npm run chart`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: exposedsecretreports.aquasecurity.github.io
spec:
  group: aquasecurity.github.io
  names:
    kind: ExposedSecretReport
    listKind: ExposedSecretReportList
    plural: exposedsecretreports
    singular: exposedsecretreport
    shortNames:
      - exposedsecret
      - exposedsecrets
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - name: Repository
          jsonPath: .report.artifact.repository
          type: string
        - name: Tag
          jsonPath: .report.artifact.tag
          type: string
        - name: Scanner
          jsonPath: .report.scanner.name
          type: string
        - name: Critical
          jsonPath: .report.summary.criticalCount
          type: integer
        - name: High
          jsonPath: .report.summary.highCount
          type: integer
        - name: Medium
          jsonPath: .report.summary.mediumCount
          type: integer
        - name: Low
          jsonPath: .report.summary.lowCount
          type: integer
        - name: Age
          jsonPath: .metadata.creationTimestamp
          type: date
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
            report:
              type: object
              properties:
                updateTimestamp:
                  type: string
                  format: date-time
                  pattern: ^(?:(?:\d\d[2468][048]|\d\d[13579][26]|\d\d0[48]|[02468][048]00|[13579][26]00)-02-29|\d{4}-(?:(?:0[13578]|1[02])-(?:0[1-9]|[12]\d|3[01])|(?:0[469]|11)-(?:0[1-9]|[12]\d|30)|(?:02)-(?:0[1-9]|1\d|2[0-8])))T(?:(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d+)?(?:Z))$
                  description: When the findings were last written.
                scanner:
                  type: object
                  properties:
                    name:
                      type: string
                    vendor:
                      type: string
                    version:
                      type: string
                  required:
                    - name
                    - vendor
                    - version
                registry:
                  type: object
                  properties:
                    server:
                      type: string
                artifact:
                  type: object
                  properties:
                    repository:
                      type: string
                    tag:
                      type: string
                    digest:
                      type: string
                    mimeType:
                      type: string
                summary:
                  type: object
                  properties:
                    criticalCount:
                      type: integer
                      format: int64
                      minimum: 0
                    highCount:
                      type: integer
                      format: int64
                      minimum: 0
                    mediumCount:
                      type: integer
                      format: int64
                      minimum: 0
                    lowCount:
                      type: integer
                      format: int64
                      minimum: 0
                  required:
                    - criticalCount
                    - highCount
                    - mediumCount
                    - lowCount
                secrets:
                  type: array
                  items:
                    type: object
                    properties:
                      target:
                        type: string
                        description: The file.
                      ruleID:
                        type: string
                      title:
                        type: string
                      category:
                        type: string
                      severity:
                        type: string
                        enum:
                          - CRITICAL
                          - HIGH
                          - MEDIUM
                          - LOW
                      match:
                        type: string
                        description: Where in the file it is. Longshore writes none of the content.
                    required:
                      - target
                      - ruleID
                      - title
                      - category
                      - severity
                      - match
              required:
                - updateTimestamp
                - scanner
                - artifact
                - summary
                - secrets
          required:
            - report
          description: The passwords, keys and tokens in the files of one container's image. Generated by Longshore.
