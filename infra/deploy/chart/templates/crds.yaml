{{- /* Not in crds/, where Helm would install those of every function and never upgrade them. */}}
{{- $plan := include "longshore.plan" . | fromJson }}
{{- $service := printf "%s-webhooks" (include "longshore.fullname" .) }}
{{- $names := ternary $plan.crds list .Values.crds.install }}
{{- /* These are rendered unless someone else has installed them, as Helm would then refuse the release. */}}
{{- $shared := list }}
{{- if and .Values.crds.install $plan.deployed }}
{{- $names = append $names "functions.longshore.dev" }}
{{- $shared = append $shared "functions.longshore.dev" }}
{{- end }}
{{- /* ECK's CRDs have the names of ours, and must never be replaced unasked. `helm upgrade --reuse-values` lacks the value. */}}
{{- $elastic := dig "elastic" "installCrds" "auto" .Values.AsMap | toString }}
{{- range $name := $names }}
{{- if and (hasSuffix ".k8s.elastic.co" $name) (eq $elastic "false") }}
{{- $names = without $names $name }}
{{- else if and (hasSuffix ".k8s.elastic.co" $name) (eq $elastic "auto") }}
{{- /* A list is a value even if it is empty, but only in a cluster. */}}
{{- if not (lookup "v1" "ServiceAccount" $.Release.Namespace "") }}
{{- fail "elastic.installCrds must be true or false where Helm cannot see the cluster: true would replace ECK's CRDs" }}
{{- end }}
{{- $shared = append $shared $name }}
{{- end }}
{{- end }}
{{- range $name := $shared }}
{{- $installed := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $name }}
{{- $owner := dig "metadata" "annotations" dict $installed }}
{{- $isOurs := and (eq (get $owner "meta.helm.sh/release-name") $.Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") $.Release.Namespace) }}
{{- if and $installed (not $isOurs) }}{{ $names = without $names $name }}{{ end }}
{{- end }}
{{- range $name := $names }}
{{- $crd := get $.Values.customResourceDefinitions $name | default ($.Files.Get (printf "generated/crds/%s.yaml" $name) | fromYaml) | deepCopy }}
{{- if not $crd }}{{ fail (printf "customResourceDefinitions lacks %s" $name) }}{{ end }}
{{- /* Deleting a CRD deletes its objects, and the garbage collector then all that they own. */}}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
{{- $_ := merge $crd.metadata (dict "annotations" $keep "labels" (include "longshore.labels" $ | fromYaml)) }}
{{- with get $plan.conversions $name }}
{{- $client := dict "service" (dict "namespace" $.Release.Namespace "name" $service "port" 443 "path" .) }}
{{- $webhook := dict "clientConfig" $client "conversionReviewVersions" (list "v1") }}
{{- $_ := set $crd.spec "conversion" (dict "strategy" "Webhook" "webhook" $webhook) }}
{{- end }}
---
{{ toYaml $crd }}
{{- end }}
