{{/* Takes (list ROOT PLAN PART). Every variable of the part's container, as a list. */}}
{{- define "longshore.env" -}}
{{- $root := index . 0 }}{{ $plan := index . 1 }}{{ $part := index . 2 }}{{ $values := $root.Values -}}
{{- $own := include "longshore.ownEnv" . | fromYaml -}}
{{- $given := merge (dict) ($part.env | default dict) -}}
{{- range $variable, $value := $values.env }}{{ if not (hasKey $given $variable) }}{{ $_ := set $given $variable $value }}{{ end }}{{ end -}}
{{- $env := dict "HOME" "/tmp" "LONGSHORE_LOG_LEVEL" $values.logLevel -}}
{{- range $variable, $value := $own }}{{ if $value }}{{ $_ := set $env $variable $value }}{{ end }}{{ end -}}
{{- range $variable, $value := $given -}}
  {{- /* Permissions, ports and probes follow from the chart's values, and would not follow from these. */ -}}
  {{- if hasKey $own $variable }}{{ fail (printf "env.%s: the chart sets this from its own values" $variable) }}{{ end -}}
  {{- $_ := set $env $variable $value -}}
{{- end -}}
{{- range $variable, $value := $env }}
- name: {{ quote $variable }}
  {{- if kindIs "map" $value }}
  {{- toYaml $value | nindent 2 }}
  {{- else if kindIs "string" $value }}
  value: {{ quote $value }}
  {{- else }}
  value: {{ toJson $value | quote }}
  {{- end }}
{{- end }}
{{- end -}}

{{/* The variables that follow from values, as a map. An empty one is reserved, and left out. */}}
{{- define "longshore.ownEnv" -}}
{{- $root := index . 0 }}{{ $plan := index . 1 }}{{ $part := index . 2 }}{{ $values := $root.Values -}}
{{- $name := include "longshore.fullname" $root -}}
{{- $entries := list }}{{ $rules := list -}}
{{- range $part.functions -}}
  {{- $entry := (get $plan.functions .).entry -}}
  {{- $entries = append $entries $entry -}}
  {{- with get $values.hub.enable . }}{{ $rules = append $rules (printf "%s:%s" $entry .) }}{{ end -}}
{{- end }}
LONGSHORE_FUNCTIONS: {{ join "," $entries | default "none" | quote }}
LONGSHORE_DEPLOYED_FUNCTIONS: {{ empty $part.deployed | ternary "off" "on" | quote }}
WATCH_NAMESPACE: {{ join "," $values.namespaces | quote }}
POD_NAMESPACE: {{ quote $root.Release.Namespace }}
{{- /* It names the installation, and so is the same in every pod, whatever the pod's account. */}}
LONGSHORE_SERVICE_ACCOUNT: {{ quote $name }}
{{- /* For `longshore doctor`. */}}
LONGSHORE_CHART_ROLES: {{ join "," $part.roles | quote }}
LONGSHORE_CLUSTER_NAME: {{ quote $values.clusterName }}
LONGSHORE_LISTEN: ':8080'
LONGSHORE_RBAC_ALLOWED_ROLES: {{ join "," $values.rbac.allowedRoles | quote }}
LONGSHORE_CIS_NAMESPACE: {{ quote $values.cis.namespace }}
LONGSHORE_STACK_RUNNER: {{ quote $plan.stackRunner }}
LONGSHORE_STACK_IMAGE: {{ $values.stack.image | default "" | quote }}
{{- $startsPods := and (eq $plan.stackRunner "pod") (has "worker" $part.roles) (has "stack" $part.functions) }}
LONGSHORE_STACK_RUNNER_IMAGE: {{ ternary ($values.stack.runnerImage | default $part.image) "" $startsPods | quote }}
LONGSHORE_STACK_INSECURE_NO_NAMESPACE_ISOLATION: {{ $values.stack.insecureNoNamespaceIsolation }}
LONGSHORE_HUB: {{ $values.hub.enabled }}
LONGSHORE_CLUSTER_SOURCES: {{ ternary (join "," $values.hub.clusterSources) "" $values.hub.enabled | quote }}
LONGSHORE_ALLOWED_SERVERS: {{ ternary (join "," $values.hub.allowedServers) "" $values.hub.enabled | quote }}
{{- $quotas := list }}
{{- range $scope, $amounts := $values.hub.quotas }}
  {{- $figures := list }}
  {{- range $resource, $amount := $amounts }}{{ $figures = append $figures (printf "%s=%s" $resource (toJson $amount | trimAll "\"")) }}{{ end }}
  {{- $quotas = append $quotas (printf "%s:%s" $scope (join "," $figures)) }}
{{- end }}
LONGSHORE_QUOTAS: {{ ternary (join ";" $quotas) "" (and $values.hub.enabled (has "watcher" $part.roles)) | quote }}
LONGSHORE_HUB_NETWORKS: {{ ternary (join "," $values.hub.networks) "" $values.hub.enabled | quote }}
LONGSHORE_TENANTS: {{ join "," $values.hub.tenants | quote }}
LONGSHORE_ENABLE: {{ join ";" $rules | quote }}
LONGSHORE_POOL_CREDENTIALS: {{ $part.credentialsNamespace | default "" | quote }}
{{- with ($values.hub.agents).url }}
LONGSHORE_AGENT_RELAYS: {{ $name }}-relay.{{ $root.Release.Namespace }}.svc:8444
{{- if has "gateway" $part.roles }}
LONGSHORE_AGENT_URL: {{ quote . }}
LONGSHORE_AGENT_LISTEN: ':8443'
LONGSHORE_RELAY_LISTEN: ':8444'
LONGSHORE_AGENT_IMAGE: {{ quote $part.image }}
{{- end }}
{{- end }}
{{- include "longshore.redisEnv" $root }}
{{- if has "worker" $part.roles }}
LONGSHORE_CONCURRENCY: {{ $part.concurrency }}
LONGSHORE_SHUTDOWN_GRACE: {{ int $part.shutdownGraceSeconds }}s
{{- if has "vulnerabilities" $part.functions }}
{{- /* A pod is evicted at the size of its volume, and at its limit. */}}
{{- $size := $part.tmpSize | default "256Mi" }}
{{- $limit := dig "resources" "limits" "ephemeral-storage" $size $part }}
LONGSHORE_VULNERABILITIES_SCRATCH_MEGABYTES: {{ min (include "longshore.megabytes" $size) (include "longshore.megabytes" $limit) | quote }}
{{- end }}
{{- end }}
{{- if has "gateway" $part.roles }}
LONGSHORE_API_TOKEN: {{ include "longshore.fromSecret" (list (include "longshore.apiTokenSecret" $root) "token") }}
LONGSHORE_POOLS: {{ include "longshore.poolNamespaces" $root | quote }}
{{- if $part.tlsSecret }}
LONGSHORE_TLS_CERT_FILE: /etc/longshore/api-tls/tls.crt
LONGSHORE_TLS_KEY_FILE: /etc/longshore/api-tls/tls.key
{{- end }}
{{- if $plan.triggers }}
LONGSHORE_TRIGGER_LISTEN: ':8081'
{{- end }}
{{- if $plan.webhooks }}
LONGSHORE_WEBHOOK_SERVICE: {{ $name }}-webhooks
LONGSHORE_WEBHOOK_LISTEN: ':{{ $values.webhooks.port }}'
{{- with ($values.webhooks.members).url }}
LONGSHORE_MEMBER_WEBHOOK_URL: {{ quote . }}
LONGSHORE_MEMBER_WEBHOOK_LISTEN: ':9444'
{{- end }}
{{- if ne $values.webhooks.certificate "selfSigned" }}
LONGSHORE_WEBHOOK_CERT_DIR: /etc/longshore/webhook-tls
{{- end }}
{{- if eq $values.webhooks.certificate "certManager" }}
LONGSHORE_WEBHOOK_CERT_MANAGER: {{ $root.Release.Namespace }}/{{ $name }}-webhooks
{{- end }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "longshore.redisEnv" -}}
{{- $redis := .Values.redis }}{{ $name := include "longshore.fullname" . }}
{{- $prefix := printf "%s.%s" .Release.Namespace $name }}
{{- if gt (len $prefix) 63 }}{{ $prefix = printf "%s-%s" (trunc 54 $prefix) (sha256sum $prefix | trunc 8) }}{{ end }}
LONGSHORE_REDIS_PREFIX: {{ $redis.prefix | default $prefix | quote }}
{{- with include "longshore.redisSecret" . }}
REDIS_PASSWORD: {{ include "longshore.fromSecret" (list . $redis.existingSecretKey) }}
{{- end }}
{{- with $redis.external }}
REDIS_URL: {{ ternary (printf "redis://%s-redis.%s.svc:6379" $name $.Release.Namespace) .url $redis.bundled | quote }}
REDIS_SENTINELS: {{ join "," .sentinels | quote }}
REDIS_SENTINEL_MASTER: {{ empty .sentinels | ternary "" .sentinelMaster | quote }}
REDIS_CLUSTER_NODES: {{ join "," .clusterNodes | quote }}
REDIS_USERNAME: {{ quote .username }}
REDIS_TLS: {{ .tls }}
{{- with .sentinelPasswordKey }}
REDIS_SENTINEL_PASSWORD: {{ include "longshore.fromSecret" (list $redis.existingSecret .) }}
{{- end }}
{{- if .caSecret }}
REDIS_CA_FILE: /etc/longshore/redis-ca/ca.crt
{{- end }}
{{- if .clientCertificateSecret }}
REDIS_CERT_FILE: /etc/longshore/redis-client/tls.crt
REDIS_KEY_FILE: /etc/longshore/redis-client/tls.key
{{- end }}
{{- end }}
{{- end -}}

{{/* Takes (list NAME KEY). */}}
{{- define "longshore.fromSecret" -}}
{{ dict "valueFrom" (dict "secretKeyRef" (dict "name" (first .) "key" (last .))) | toJson }}
{{- end -}}
