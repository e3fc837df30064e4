{{- $plan := include "longshore.plan" . | fromJson }}
{{- range $part := $plan.parts }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "longshore.metadata" (list $ $part) | nindent 2 }}
  {{- with $part.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- if $.Values.permissions.create }}
{{- /* Releases in different namespaces must not overwrite each other's roles. */}}
{{- $name := printf "%s:%s" $.Release.Namespace $part.name }}
{{- range $place, $rules := include "longshore.rules" (list $ $plan $part) | fromJson }}
{{- $kind := eq $place "*" | ternary "ClusterRole" "Role" }}
{{- $metadata := include "longshore.metadata" (list $ $part) | fromYaml | merge (dict "name" $name "namespace" $place) }}
{{- if eq $place "*" }}{{ $metadata = omit $metadata "namespace" }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }} }
subjects: [{ kind: ServiceAccount, name: {{ $part.name }}, namespace: {{ quote $.Release.Namespace }} }]
{{- end }}
{{- end }}
{{- end }}
