# Generated from the functions' definitions by `npm run chart`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ciskubebenchreports.aquasecurity.github.io
spec:
  group: aquasecurity.github.io
  names:
    kind: CISKubeBenchReport
    listKind: CISKubeBenchReportList
    plural: ciskubebenchreports
    singular: ciskubebenchreport
    shortNames:
      - kubebench
  scope: Cluster
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - name: Scanner
          jsonPath: .report.scanner.name
          type: string
        - name: Fail
          jsonPath: .report.summary.failCount
          type: integer
        - name: Warn
          jsonPath: .report.summary.warnCount
          type: integer
        - name: Info
          jsonPath: .report.summary.infoCount
          type: integer
        - name: Pass
          jsonPath: .report.summary.passCount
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
                summary:
                  type: object
                  properties:
                    passCount:
                      type: integer
                      format: int64
                      minimum: 0
                    infoCount:
                      type: integer
                      format: int64
                      minimum: 0
                    warnCount:
                      type: integer
                      format: int64
                      minimum: 0
                    failCount:
                      type: integer
                      format: int64
                      minimum: 0
                  required:
                    - passCount
                    - infoCount
                    - warnCount
                    - failCount
                sections:
                  type: array
                  items:
                    type: object
                    properties:
                      id:
                        type: string
                      version:
                        type: string
                      text:
                        type: string
                      node_type:
                        type: string
                      total_pass:
                        type: integer
                        format: int64
                        minimum: 0
                      total_fail:
                        type: integer
                        format: int64
                        minimum: 0
                      total_warn:
                        type: integer
                        format: int64
                        minimum: 0
                      total_info:
                        type: integer
                        format: int64
                        minimum: 0
                      tests:
                        type: array
                        items:
                          type: object
                          properties:
                            section:
                              type: string
                            desc:
                              type: string
                            pass:
                              type: integer
                              format: int64
                              minimum: 0
                            fail:
                              type: integer
                              format: int64
                              minimum: 0
                            warn:
                              type: integer
                              format: int64
                              minimum: 0
                            info:
                              type: integer
                              format: int64
                              minimum: 0
                            results:
                              type: array
                              items:
                                type: object
                                properties:
                                  test_number:
                                    type: string
                                  test_desc:
                                    type: string
                                  remediation:
                                    type: string
                                  status:
                                    type: string
                                  scored:
                                    type: boolean
                                required:
                                  - test_number
                                  - test_desc
                                  - remediation
                                  - status
                                  - scored
                          required:
                            - section
                            - desc
                            - pass
                            - fail
                            - warn
                            - info
                            - results
                    required:
                      - id
                      - version
                      - text
                      - node_type
                      - total_pass
                      - total_fail
                      - total_warn
                      - total_info
                      - tests
              required:
                - updateTimestamp
                - scanner
                - summary
                - sections
          required:
            - report
          description: How one node fared in the CIS Kubernetes Benchmark. Generated by Longshore.
