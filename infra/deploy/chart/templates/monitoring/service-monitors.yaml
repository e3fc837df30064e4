{{- $values := .Values.monitoring.serviceMonitor }}
{{- $fullname := include "longshore.fullname" . }}
{{- if $values.enabled }}
{{- /* The gateway has one of its own, since it alone may want TLS and a token. */}}
{{- $both := eq (.Values.profile | default "") "small" | ternary (list true) (list false true) }}
{{- range $isGateway := ternary $both (list false) .Values.gateway.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $fullname }}{{ if $isGateway }}-gateway{{ end }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "longshore.monitoring.labels" (list $ $values.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "longshore.selectorLabels" $ | nindent 6 }}
    matchExpressions:
      - key: app.kubernetes.io/component
        operator: In
        values: {{ ternary "[gateway]" "[watcher, worker]" $isGateway }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ $values.interval }}
      {{- /* Many set-ups give every target a `cluster`, which would displace Longshore's own. So would `namespace` a report's. */}}
      honorLabels: true
      relabelings:
        - action: replace
          targetLabel: job
          replacement: {{ $fullname | quote }}
        - action: replace
          targetLabel: component
          sourceLabels: [__meta_kubernetes_service_label_app_kubernetes_io_component]
      {{- /* Without its pod's name, a series that passes to another watcher stays one series, and no sum has it twice. */}}
      metricRelabelings:
        {{- range list "pod" "instance" }}
        - { action: replace, sourceLabels: [__name__], regex: trivy_.+, targetLabel: {{ . }}, replacement: "" }
        {{- end }}
      {{- if and $isGateway $.Values.hub.enabled }}
      authorization:
        credentials:
          name: {{ required "monitoring.serviceMonitor.tokenSecret must name a Secret: with a hub, the gateway's /metrics wants a token" $values.tokenSecret | quote }}
          key: token
      {{- end }}
      {{- if and $isGateway $.Values.gateway.tlsSecret }}
      scheme: https
      tlsConfig:
        {{- with $values.tlsConfig }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        serverName: {{ $fullname }}-gateway.{{ $.Release.Namespace }}.svc
        ca:
          secret: { name: {{ $.Values.gateway.tlsSecret | quote }}, key: ca.crt }
        {{- end }}
      {{- end }}
{{- end }}
{{- end }}
