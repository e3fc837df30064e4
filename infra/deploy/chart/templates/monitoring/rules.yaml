{{- $values := .Values.monitoring.rules }}
{{- if $values.enabled }}
{{- $alerts := (.Files.Get "monitoring/alerts.yaml" | fromYaml).alerts }}
{{- range $name, $changes := $values.alerts }}
{{- if not (hasKey $alerts $name) }}
{{- fail (printf "monitoring.rules.alerts.%s is no alert. These are: %s" $name (keys $alerts | sortAlpha | join ", ")) }}
{{- else if and (hasKey $changes "threshold") (not (hasKey (get $alerts $name) "threshold")) }}
{{- fail (printf "monitoring.rules.alerts.%s.threshold cannot be set: that alert has none" $name) }}
{{- end }}
{{- end }}
{{- $fullname := include "longshore.fullname" . }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $fullname }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "longshore.monitoring.labels" (list . $values.labels) | nindent 4 }}
spec:
  groups:
    - name: longshore
      rules:
        {{- range $name, $alert := $alerts }}
        {{- $_ := set $alert "enabled" (or $.Values.gateway.enabled (not $alert.needsGateway)) }}
        {{- range $field, $value := get $values.alerts $name | default dict }}
        {{- $_ := set $alert $field $value }}
        {{- end }}
        {{- if $alert.enabled }}
        {{- $own := dict "severity" $alert.severity "namespace" $.Release.Namespace "job" $fullname }}
        - alert: {{ $name }}
          expr: {{ $alert.expr | replace "$scope" (include "longshore.monitoring.scope" $) | replace "$threshold" (toJson $alert.threshold) | toJson }}
          for: {{ $alert.for }}
          labels: {{ merge $own $values.alertLabels | toJson }}
          annotations:
            summary: {{ toJson $alert.summary }}
            {{- with $values.runbookUrl }}
            runbook_url: {{ printf "%s#%s" . (lower $name) | toJson }}
            {{- end }}
        {{- end }}
        {{- end }}
{{- end }}
