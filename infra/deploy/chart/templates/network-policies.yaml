{{- if .Values.networkPolicy.enabled }}
{{- $plan := include "longshore.plan" . | fromJson }}
{{- $policy := .Values.networkPolicy }}
{{- $redis := list . (dict "name" (printf "%s-redis" (include "longshore.fullname" .)) "component" "redis") }}
{{- $keda := list }}
{{- range $plan.pools }}{{ if has .mode (list "keda" "jobs") }}{{ $keda = $policy.kedaFrom }}{{ end }}{{ end }}

{{- range $part := $plan.parts }}
{{- $callers := concat $policy.metricsFrom (get (dict "watcher" $keda "gateway" $policy.apiFrom "worker" list) $part.component) }}
{{- $egress := concat $policy.egress ($part.egress | default list) }}
{{- $ingress := list }}
{{- /* A rule without peers admits everyone, so an empty list of callers makes no rule. */}}
{{- with $callers }}{{ $ingress = append $ingress (dict "from" . "ports" (list (dict "port" 8080))) }}{{ end }}
{{- if and (eq $part.component "gateway") $plan.webhooks }}
{{- $rule := dict "ports" (list (dict "port" $.Values.webhooks.port)) }}
{{- with $policy.webhooksFrom }}{{ $_ := set $rule "from" . }}{{ end }}
{{- $ingress = append $ingress $rule }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "longshore.metadata" (list $ $part) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "longshore.selector" (list $ $part) | nindent 6 }}
  policyTypes: [Ingress{{ if $egress }}, Egress{{ end }}]
  {{- with $ingress }}
  ingress: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with $egress }}
  egress:
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    {{- if $.Values.redis.bundled }}
    - to:
        - podSelector:
            matchLabels: {{- include "longshore.selector" $redis | nindent 14 }}
      ports: [{ port: 6379 }]
    {{- end }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- if .Values.redis.bundled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "longshore.metadata" $redis | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "longshore.selector" $redis | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "longshore.selectorLabels" . | nindent 14 }}
      ports: [{ port: 6379 }]
{{- end }}
{{- end }}
