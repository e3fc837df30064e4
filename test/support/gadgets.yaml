# A CRD with each construct that `longshore import` must type, and with text that must stay text.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gadgets.kinds.example.com
spec:
  group: kinds.example.com
  scope: Namespaced
  names: { kind: Gadget, plural: gadgets }
  versions:
    - name: v2alpha1
      served: false
      storage: false
      schema: { openAPIV3Schema: { type: object } }
    - name: v1beta1
      served: true
      storage: true
      deprecated: true
      deprecationWarning: Use v1 */ instead
      schema: { openAPIV3Schema: { type: object, x-kubernetes-preserve-unknown-fields: true } }
    - name: v1
      served: true
      storage: false
      subresources: { status: {} }
      schema:
        openAPIV3Schema:
          type: object
          description: "A gadget. */ throw new Error('ran'); /*\u2028\e[2J\nIts second line."
          required: [spec]
          properties:
            apiVersion: { type: string }
            kind: { type: string }
            metadata: { type: object }
            spec:
              type: object
              required: [size]
              properties:
                size: { type: integer, description: '@ts-expect-error' }
                schedule: { type: string, default: '*/5 * * * *', description: When it runs. }
                port: { x-kubernetes-int-or-string: true }
                modes: { type: array, items: { type: string, enum: [fast, 'it''s "slow"\', '${x}'] } }
                level: { type: integer, nullable: true, allOf: [{ enum: [-1, 1] }] }
                notes: { type: array, items: { type: string, nullable: true } }
                anything: { x-kubernetes-preserve-unknown-fields: true }
                nothing: { type: object }
                values:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties: { known: { type: boolean } }
                limits:
                  type: object
                  additionalProperties:
                    { type: object, required: [max], properties: { max: { type: number } } }
                manifest:
                  type: object
                  x-kubernetes-embedded-resource: true
                  x-kubernetes-preserve-unknown-fields: true
                a-b: { type: object, properties: { first: { type: string } } }
                aB: { type: object, properties: { second: { type: string } } }
                名: { type: object, properties: { third: { type: string } } }
                'say "hi"; \': { type: string }
                '1st': { type: string }
                new: { type: string }
                __proto__: { type: object, properties: { fourth: { type: string } } }
            status:
              type: object
              properties: { ready: { type: boolean } }
