{{- /* Takes (list ROOT COMPONENT NAME KEY). An upgrade keeps the installed value. */}}
{{- define "longshore.generatedSecret" -}}
{{- $root := index . 0 }}{{ $name := index . 2 }}{{ $key := index . 3 -}}
{{- $installed := lookup "v1" "Secret" $root.Release.Namespace $name | dig "data" $key "" -}}
apiVersion: v1
kind: Secret
metadata: {{- include "longshore.metadata" (list $root (dict "name" $name "component" (index . 1))) | nindent 2 }}
data:
  {{ quote $key }}: {{ $installed | default (randAlphaNum 48 | b64enc) | quote }}
{{- end -}}

{{- if and .Values.redis.bundled (not .Values.redis.existingSecret) }}
---
{{ include "longshore.generatedSecret" (list . "redis" (include "longshore.redisSecret" .) .Values.redis.existingSecretKey) }}
{{- end }}
{{- if and .Values.gateway.enabled (not .Values.gateway.existingTokenSecret) }}
---
{{ include "longshore.generatedSecret" (list . "gateway" (include "longshore.apiTokenSecret" .) "token") }}
{{- end }}
