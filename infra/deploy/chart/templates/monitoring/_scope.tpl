{{/* The label matchers of this release's series. The ServiceMonitors set `job`. */}}
{{- define "longshore.monitoring.scope" -}}
namespace={{ .Release.Namespace | quote }}, job={{ include "longshore.fullname" . | quote }}
{{- end }}

{{/* Takes a list of the root and the user's labels, which win. */}}
{{- define "longshore.monitoring.labels" -}}
{{- toYaml (merge (dict) (last .) (include "longshore.labels" (first .) | fromYaml)) }}
{{- end }}
