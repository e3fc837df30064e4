{{- if .Values.networkPolicy.enabled }}
{{- $plan := include "longshore.plan" . | fromJson }}
{{- $policy := .Values.networkPolicy }}
{{- $redis := list . (dict "name" (printf "%s-redis" (include "longshore.fullname" .)) "component" "redis") }}
{{- $keda := list }}
{{- range $plan.pools }}{{ if has .mode (list "keda" "jobs") }}{{ $keda = $policy.kedaFrom }}{{ end }}{{ end }}

{{- range $part := $plan.parts }}
{{- $isGateway := has "gateway" $part.roles }}
{{- $callers := concat $policy.metricsFrom (ternary $policy.apiFrom list $isGateway) (has "watcher" $part.roles | ternary $keda list) }}
{{- $ingress := list }}
{{- /* A rule without peers admits everyone, so an empty list of callers makes no rule. */}}
{{- with $callers }}{{ $ingress = append $ingress (dict "from" . "ports" (list (dict "port" 8080))) }}{{ end }}
{{- if and $isGateway $plan.triggers $policy.triggersFrom }}
{{- $ingress = append $ingress (dict "from" $policy.triggersFrom "ports" (list (dict "port" 8081))) }}
{{- end }}
{{- if and $isGateway $plan.webhooks }}
{{- $rule := dict "ports" (list (dict "port" $.Values.webhooks.port)) }}
{{- with $policy.webhooksFrom }}{{ $_ := set $rule "from" . }}{{ end }}
{{- $ingress = append $ingress $rule }}
{{- if ($.Values.webhooks.members).url }}
{{- $rule = dict "ports" (list (dict "port" 9444)) }}
{{- with $policy.memberWebhooksFrom }}{{ $_ := set $rule "from" . }}{{ end }}
{{- $ingress = append $ingress $rule }}
{{- end }}
{{- end }}
{{- if and $isGateway ($.Values.hub.agents).url }}
{{- $rule := dict "ports" (list (dict "port" 8443)) }}
{{- with $policy.agentsFrom }}{{ $_ := set $rule "from" . }}{{ end }}
{{- $release := dict "podSelector" (dict "matchLabels" (include "longshore.selectorLabels" $ | fromYaml)) }}
{{- $ingress = concat $ingress (list $rule (dict "from" (list $release) "ports" (list (dict "port" 8444)))) }}
{{- end }}
{{- include "longshore.networkPolicy" (list $ $part $ingress) }}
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

{{- /* Takes (list ROOT PART INGRESS). */}}
{{- define "longshore.networkPolicy" }}
{{- $root := index . 0 }}{{ $part := index . 1 }}{{ $ingress := index . 2 }}{{ $policy := $root.Values.networkPolicy }}
{{- $redis := list $root (dict "component" "redis") }}
{{- $egress := concat $policy.egress ($part.egress | default list) }}
{{- if $policy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "longshore.metadata" (list $root $part) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "longshore.selector" (list $root $part) | nindent 6 }}
  policyTypes: [Ingress{{ if $egress }}, Egress{{ end }}]
  {{- with $ingress }}
  ingress: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with $egress }}
  egress:
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    {{- if $root.Values.redis.bundled }}
    - to:
        - podSelector:
            matchLabels: {{- include "longshore.selector" $redis | nindent 14 }}
      ports: [{ port: 6379 }]
    {{- end }}
    {{- if ($root.Values.hub.agents).url }}
    - to:
        - podSelector:
            matchLabels: {{- include "longshore.selectorLabels" $root | nindent 14 }}
      ports: [{ port: 8444 }]
    {{- end }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
