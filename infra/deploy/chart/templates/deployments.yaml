{{- $plan := include "longshore.plan" . | fromJson }}
{{- range $part := $plan.parts }}
{{- if not (has $part.mode (list "jobs" "cron")) }}
{{- $its := list $ $part }}
{{- $isScaled := eq ($part.mode | default "") "keda" }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "longshore.metadata" $its | nindent 2 }}
spec:
  {{- if not $isScaled }}
  replicas: {{ $part.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 25% }
  selector:
    matchLabels: {{- include "longshore.selector" $its | nindent 6 }}
  template: {{- include "longshore.pod" (list $ $plan $part) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- /* The API has one name in both profiles, for certificates, Ingresses and alerts. */}}
  {{- $api := dict "name" (printf "%s-gateway" (include "longshore.fullname" $)) "component" "gateway" }}
  {{- include "longshore.metadata" (list $ (has "gateway" $part.roles | ternary $api $part)) | nindent 2 }}
  {{- with ($part.service).annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- if $part.pool }}
  clusterIP: None
  {{- else if $part.service }}
  type: {{ $part.service.type }}
  {{- else }}
  {{- /* A watcher is not ready while it lists, and the work that is due then must still start workers. */}}
  publishNotReadyAddresses: true
  {{- end }}
  selector: {{- include "longshore.selector" $its | nindent 4 }}
  ports: [{ name: http, port: 8080, targetPort: http }]
{{- if $.Values.podDisruptionBudgets.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "longshore.metadata" $its | nindent 2 }}
spec:
  {{- /* Unlike minAvailable, this never blocks the drain of a node, whatever the number of replicas. */}}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "longshore.selector" $its | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
