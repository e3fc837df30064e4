{{/* At most 24 characters, so that a CronJob's name stays within 52 with any pool. A cut name ends in a digest. */}}
{{- define "longshore.fullname" -}}
{{- $name := .Release.Name -}}
{{- if not (contains "longshore" $name) }}{{ $name = printf "%s-longshore" $name }}{{ end -}}
{{- $name = .Values.fullnameOverride | default $name -}}
{{- if regexMatch "^[a-z][a-z0-9-]{0,23}$" $name -}}
{{- $name -}}
{{- else -}}
{{- $start := regexReplaceAll "^[^a-z]+" ($name | replace "." "-") "" | trunc 17 -}}
{{- printf "%s-%s" $start (sha256sum $name | trunc 6) -}}
{{- end -}}
{{- end -}}

{{- define "longshore.selectorLabels" -}}
app.kubernetes.io/name: longshore
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "longshore.labels" -}}
{{ include "longshore.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- with .Values.commonLabels }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* These three take (list ROOT PART). A part has `name`, `component` and, if it is a pool, `pool`. */}}
{{- define "longshore.partLabels" -}}
app.kubernetes.io/component: {{ (last .).component }}
{{- with (last .).pool }}
longshore.dev/pool: {{ quote . }}
{{- end }}
{{- end -}}

{{- define "longshore.selector" -}}
{{ include "longshore.selectorLabels" (first .) }}
{{ include "longshore.partLabels" . }}
{{- end -}}

{{- define "longshore.metadata" -}}
name: {{ (last .).name }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "longshore.labels" (first .) | nindent 2 }}
  {{- include "longshore.partLabels" . | nindent 2 }}
{{- end -}}

{{- define "longshore.apiTokenSecret" -}}
{{ .Values.gateway.existingTokenSecret | default (printf "%s-api-token" (include "longshore.fullname" .)) }}
{{- end -}}

{{/* Empty for an external Redis without a password. */}}
{{- define "longshore.redisSecret" -}}
{{- $generated := ternary (printf "%s-redis" (include "longshore.fullname" .)) "" .Values.redis.bundled -}}
{{ .Values.redis.existingSecret | default $generated }}
{{- end -}}

{{- define "longshore.configurationName" -}}
{{ include "longshore.fullname" . }}.{{ .Release.Namespace }}.longshore.dev
{{- end -}}

{{- define "longshore.image" -}}
{{ .repository }}{{ with .tag }}:{{ . }}{{ end }}{{ with .digest }}@{{ . }}{{ end }}
{{- end -}}

{{/* Takes a quantity, such as 1.5Gi. */}}
{{- define "longshore.megabytes" -}}
{{- $unit := regexFind "[kKMGT]i?$" (toString .) -}}
{{- $bytes := get (dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776) $unit -}}
{{- divf (mulf (toString . | trimSuffix $unit) $bytes) 1e6 | int -}}
{{- end -}}
