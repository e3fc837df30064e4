{{- $plan := include "longshore.plan" . | fromJson }}
{{- range $part := $plan.parts }}
{{- $rules := include "longshore.rules" (list $ $plan $part) | fromJson }}
{{- if $part.deployed }}
{{- /* By this `longshore deploy` finds the accounts, and which of a function's permissions each needs. */}}
{{- $mark := dict "roles" $part.roles }}
{{- with $.Values.namespaces }}{{ $_ := set $mark "namespaces" (sortAlpha (deepCopy .)) }}{{ end }}
{{- $serves := concat $plan.admission (ternary (list "convert") list $plan.webhooks) (ternary (list "triggers") list $plan.triggers) }}
{{- $_ := set $mark "serves" $serves }}
{{- if $plan.webhooks }}{{ $_ = set $mark "webhookService" (printf "%s-webhooks" (include "longshore.fullname" $)) }}{{ end }}
{{- if ne $.Values.webhooks.certificate "selfSigned" }}{{ $_ = set $mark "certificateFiles" true }}{{ end }}
{{- $annotations := dict "longshore.dev/runs-deployed-functions" (toJson $mark) }}
{{- $_ = set $part "serviceAccountAnnotations" (merge $annotations ($part.serviceAccountAnnotations | default dict)) }}
{{- end }}
{{- include "longshore.account" (list $ $part $rules) }}
{{- end }}

{{- /* Takes (list ROOT PART RULES), with the rules as longshore.rules gives them. */}}
{{- define "longshore.account" }}
{{- $root := index . 0 }}{{ $part := index . 1 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "longshore.metadata" (list $root $part) | nindent 2 }}
  {{- if $part.deployed }}
    longshore.dev/runs-deployed-functions: {{ include "longshore.fullname" $root }}
  {{- end }}
  {{- with $part.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- if $root.Values.permissions.create }}
{{- /* Releases in different namespaces must not overwrite each other's roles. */}}
{{- $name := printf "%s:%s" $root.Release.Namespace $part.name }}
{{- range $place, $rules := index . 2 }}
{{- $kind := eq $place "*" | ternary "ClusterRole" "Role" }}
{{- $metadata := include "longshore.metadata" (list $root $part) | fromYaml | merge (dict "name" $name "namespace" $place) }}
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
subjects: [{ kind: ServiceAccount, name: {{ $part.name }}, namespace: {{ quote $root.Release.Namespace }} }]
{{- end }}
{{- end }}
{{- end }}
