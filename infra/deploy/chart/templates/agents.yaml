{{- with (.Values.hub.agents).url }}
{{- $plan := include "longshore.plan" $ | fromJson }}
{{- $name := include "longshore.fullname" $ }}
{{- $service := $.Values.hub.agents.service | default dict }}
{{- /* A pod that also watches is not ready until it has tried to list, for which it may need its agents. */}}
{{- $watches := has "watcher" $plan.gateway.roles }}
apiVersion: v1
kind: Service
metadata:
  {{- include "longshore.metadata" (list $ (dict "name" (printf "%s-agents" $name) "component" "gateway")) | nindent 2 }}
  {{- with $service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type | default "ClusterIP" }}
  publishNotReadyAddresses: {{ $watches }}
  selector: {{- include "longshore.selector" (list $ $plan.gateway) | nindent 4 }}
  ports: [{ name: agents, port: {{ regexFind ":[0-9]+$" . | trimPrefix ":" | default 443 }}, targetPort: agents }]
---
apiVersion: v1
kind: Service
metadata: {{- include "longshore.metadata" (list $ (dict "name" (printf "%s-relay" $name) "component" "gateway")) | nindent 2 }}
spec:
  publishNotReadyAddresses: {{ $watches }}
  selector: {{- include "longshore.selector" (list $ $plan.gateway) | nindent 4 }}
  ports: [{ name: relay, port: 8444, targetPort: relay }]
{{- end }}
