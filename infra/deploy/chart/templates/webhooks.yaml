{{- $plan := include "longshore.plan" . | fromJson }}
{{- if $plan.webhooks }}
{{- $name := printf "%s-webhooks" (include "longshore.fullname" .) }}
{{- $metadata := include "longshore.metadata" (list . (dict "name" $name "component" "gateway")) }}
apiVersion: v1
kind: Service
metadata: {{- $metadata | nindent 2 }}
spec:
  selector: {{- include "longshore.selector" (list . $plan.gateway) | nindent 4 }}
  ports: [{ name: webhooks, port: 443, targetPort: webhooks }]

{{- /* It is a Service of its own, because whoever reaches the other one is taken for the hub's API server. */}}
{{- with (.Values.webhooks.members).url }}
{{- $service := $.Values.webhooks.members.service | default dict }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "longshore.metadata" (list $ (dict "name" (printf "%s-member-webhooks" (include "longshore.fullname" $)) "component" "gateway")) | nindent 2 }}
  {{- with $service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type | default "ClusterIP" }}
  selector: {{- include "longshore.selector" (list $ $plan.gateway) | nindent 4 }}
  ports: [{ name: webhooks, port: {{ regexFind ":[0-9]+$" . | trimPrefix ":" | default 443 }}, targetPort: member-webhooks }]
{{- end }}

{{- /* They are empty until a gateway can answer, and fills them in. Helm owns them, so an uninstall leaves none. */}}
{{- range $plan.admission }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ eq . "validate" | ternary "Validating" "Mutating" }}WebhookConfiguration
metadata:
  name: {{ include "longshore.configurationName" $ }}
  labels: {{- include "longshore.labels" $ | nindent 4 }}
{{- end }}

{{- if eq .Values.webhooks.certificate "selfSigned" }}
{{- /* A gateway fills it in, but cannot change its type. With no `data` here, an upgrade leaves the certificate alone. */}}
{{- $secret := printf "%s-webhook-tls" (include "longshore.fullname" .) }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "longshore.metadata" (list . (dict "name" $secret "component" "gateway")) | nindent 2 }}
type: Opaque
{{- end }}

{{- if eq .Values.webhooks.certificate "certManager" }}
{{- if not .Values.webhooks.issuerRef }}
{{- /* A lasting CA, so that a renewed certificate needs no new caBundle. */}}
{{- $ca := include "longshore.metadata" (list . (dict "name" (printf "%s-ca" $name) "component" "gateway")) }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- $ca | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- $ca | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  secretName: {{ $name }}-ca
  duration: 87600h
  privateKey: { algorithm: ECDSA, size: 256, rotationPolicy: Never }
  issuerRef: { kind: Issuer, name: {{ $name }}-ca }
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- $metadata | nindent 2 }}
spec:
  ca: { secretName: {{ $name }}-ca }
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- $metadata | nindent 2 }}
spec:
  secretName: {{ $name }}-issued
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  usages: [digital signature, server auth]
  privateKey: { algorithm: ECDSA, size: 256, rotationPolicy: Always }
  issuerRef: {{ .Values.webhooks.issuerRef | default (dict "kind" "Issuer" "name" $name) | toJson }}
{{- end }}
{{- end }}
