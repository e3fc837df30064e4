{{- $plan := include "longshore.plan" . | fromJson }}
{{- if $plan.triggers }}
{{- /* It has only the triggers' port, so an Ingress to it cannot reach the API. */}}
{{- $name := printf "%s-triggers" (include "longshore.fullname" .) }}
apiVersion: v1
kind: Service
metadata: {{- include "longshore.metadata" (list . (dict "name" $name "component" "gateway")) | nindent 2 }}
spec:
  selector: {{- include "longshore.selector" (list . $plan.gateway) | nindent 4 }}
  ports: [{ name: triggers, port: 80, targetPort: triggers }]
{{- end }}
