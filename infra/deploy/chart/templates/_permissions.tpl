{{/*
Takes (list ROOT PLAN PART). The part's rules as JSON, by namespace, with "*" for cluster-wide.
A test holds the accounts together to what `longshore manifests rbac` prints.
*/}}
{{- define "longshore.rules" -}}
{{- $root := index . 0 }}{{ $plan := index . 1 }}{{ $part := index . 2 }}{{ $values := $root.Values -}}
{{- $needs := include "longshore.installationNeeds" . | fromYamlArray -}}
{{- /* A gateway reads a function's kinds only to answer its webhooks. */ -}}
{{- $roles := ternary $part.roles (without $part.roles "gateway") $plan.webhooks -}}
{{- range $function := $part.functions -}}
  {{- $declared := list -}}
  {{- range $roles }}{{ $declared = concat $declared (get (get $plan.functions $function).permissions . | default list) }}{{ end -}}
  {{- range $need := $declared -}}
    {{- if and (eq $function "cis") $need.namespace }}{{ $need = merge (dict "namespace" $values.cis.namespace) $need }}{{ end -}}
    {{- $places := get (dict "cluster" (list "*") "system" (list $root.Release.Namespace) "default" (list "default") "watched" ($values.namespaces | default (list "*"))) $need.scope -}}
    {{- with $need.namespace }}{{ $places = or (has "*" $places) (has . $places) | ternary (list .) list }}{{ end -}}
    {{- $need = merge (dict "in" $places) (omit $need "scope" "namespace") -}}
    {{- if and (eq $function "rbac") (has "bind" $need.verbs) $values.rbac.allowedRoles -}}
      {{- range $resource := $need.resources -}}
        {{- $names := list -}}
        {{- range $values.rbac.allowedRoles -}}
          {{- if eq (hasPrefix "Role/" .) (eq $resource "roles") }}{{ $names = append $names (splitList "/" . | last) }}{{ end -}}
        {{- end -}}
        {{- /* A rule with no resourceNames would allow every name. */ -}}
        {{- if $names }}{{ $needs = append $needs (merge (dict "resources" (list $resource) "resourceNames" $names) $need) }}{{ end -}}
      {{- end -}}
    {{- else -}}
      {{- $needs = append $needs $need -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- $rules := dict -}}
{{- range $need := $needs -}}
  {{- range $need.in }}{{ $_ := set $rules . (append (get $rules . | default list) (omit $need "in") | uniq) }}{{ end -}}
{{- end -}}
{{- toJson $rules -}}
{{- end -}}

{{/* The namespaces of the pools' own credentials, as a comma list. */}}
{{- define "longshore.poolNamespaces" -}}
{{- $namespaces := list -}}
{{- range .Values.pools }}{{ with .credentialsNamespace }}{{ $namespaces = append $namespaces . }}{{ end }}{{ end -}}
{{- $namespaces | uniq | join "," -}}
{{- end -}}

{{/* What a part needs whatever its controllers do: rules, each with the places where it holds under `in`. */}}
{{- define "longshore.installationNeeds" -}}
{{- $root := index . 0 }}{{ $plan := index . 1 }}{{ $part := index . 2 }}{{ $values := $root.Values -}}
{{- $system := list $root.Release.Namespace | toJson -}}
{{- $crds := "in: ['*'], apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions]" -}}

{{- /* The warning of an outdated CRD is not worth a ClusterRole to a release that otherwise needs only Roles. */ -}}
{{- $isWide := or (empty $values.namespaces) $plan.webhooks -}}
{{- range $plan.functions }}{{ range .permissions.worker }}{{ if eq .scope "cluster" }}{{ $isWide = true }}{{ end }}{{ end }}{{ end -}}
{{- if and $isWide $plan.crds (not $part.pool) }}
- { {{ $crds }}, resourceNames: {{ toJson $plan.crds }}, verbs: [get] }
{{- end }}

{{- if and (has "gateway" $part.roles) $plan.webhooks }}
{{- /* Helm creates and deletes the configurations. With `create`, a gateway would put one back during an uninstall. */}}
{{- range $verb, $resource := dict "validate" "validatingwebhookconfigurations" "mutate" "mutatingwebhookconfigurations" }}
- in: ['*']
  apiGroups: [admissionregistration.k8s.io]
  resources: [{{ $resource }}]
  resourceNames: [{{ include "longshore.configurationName" $root }}]
  verbs: {{ has $verb $plan.admission | ternary "[get, watch, patch]" "[get]" }}
{{- end }}
{{- with $plan.conversions }}
- { {{ $crds }}, resourceNames: {{ keys . | sortAlpha | toJson }}, verbs: [get, watch, patch] }
{{- end }}
{{- if eq $values.webhooks.certificate "selfSigned" }}
{{- /* Helm creates it. With `create`, a gateway could make it a token of any account here: RBAC does not limit the type. */}}
- in: {{ $system }}
  apiGroups: ['']
  resources: [secrets]
  resourceNames: [{{ include "longshore.fullname" $root }}-webhook-tls]
  verbs: [get, watch, patch]
{{- end }}
{{- end }}

{{- if $part.deployed }}
{{- /* No account may write a Function's spec, which would let it run code as any of the others. */}}
- { in: {{ $system }}, apiGroups: [longshore.dev], resources: [functions], verbs: [get, list, watch] }
- { in: {{ $system }}, apiGroups: [''], resources: [configmaps], verbs: [get] }
{{- if has "watcher" $part.roles }}
- { in: {{ $system }}, apiGroups: [longshore.dev], resources: [functions/status], verbs: [patch] }
{{- end }}
{{- end }}

{{- if $values.hub.enabled }}
{{- /* These tell which addresses are the hub's own, and so closed to tenants. */}}
- { in: ['*'], apiGroups: [''], resources: [nodes, services], verbs: [list, watch] }
- { in: ['*'], apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch] }
{{- end }}

{{- if $part.credentialsNamespace }}
- { in: {{ $system }}, apiGroups: [''], resources: [configmaps], verbs: [list, watch] }
- { in: [{{ quote $part.credentialsNamespace }}], apiGroups: [''], resources: [secrets], verbs: [list, watch] }
{{- else if $values.hub.enabled }}
{{- $sources := $values.hub.clusterSources }}
{{- $tenants := empty $values.hub.tenants | ternary (list "*") (append $values.hub.tenants $root.Release.Namespace) | toJson }}
- { in: {{ $tenants }}, apiGroups: [''], resources: [secrets], verbs: [{{ if has "capi" $sources }}get, {{ end }}list, watch] }
- { in: {{ $system }}, apiGroups: [''], resources: [configmaps], verbs: [list, watch, create, update, delete] }
- { in: ['*'], apiGroups: [''], resources: [namespaces], resourceNames: [kube-system], verbs: [get] }
{{- /* Only a gateway changes registrations, keeps their settings, renews their tokens and checks callers' tokens. */}}
{{- if has "gateway" $part.roles }}
- { in: {{ $tenants }}, apiGroups: [''], resources: [secrets], verbs: [create, patch{{ if has "longshore" $sources }}, delete{{ end }}] }
{{- with include "longshore.poolNamespaces" $root }}
- { in: {{ splitList "," . | toJson }}, apiGroups: [''], resources: [secrets], verbs: [list, watch, patch] }
{{- end }}
- { in: ['*'], apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create] }
- { in: ['*'], apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create] }
{{- end }}
{{- end }}
{{- end -}}
