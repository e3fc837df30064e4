{{/*
What the values come to, as JSON:
  functions    the enabled functions' definitions, by name
  crds         their CRDs' names
  admission    `validate` and `mutate`, if a webhook is served for it
  conversions  the path of each CRD's conversion webhook
  webhooks     whether the gateway serves any
  watcher, gateway, pools, and all of them as parts: each its values, with name, component, functions and image
*/}}
{{- define "longshore.plan" -}}
{{- $values := .Values -}}
{{- $name := include "longshore.fullname" . -}}
{{- $file := empty $values.namespaces | ternary "generated/functions.yaml" "generated/functions-confined.yaml" -}}
{{- $known := .Files.Get $file | fromYaml -}}
{{- range $function, $definition := $values.definitions }}{{ $_ := set $known $function $definition }}{{ end -}}

{{- $functions := dict }}{{ $crds := list }}{{ $admission := list }}{{ $conversions := dict -}}
{{- range $values.functions -}}
  {{- $definition := get $known . -}}
  {{- if not $definition -}}
    {{- fail (printf "functions: %q is neither bundled nor in definitions (%s)" . (keys $known | sortAlpha | join ", ")) -}}
  {{- end -}}
  {{- $_ := set $functions . $definition -}}
  {{- $crds = concat $crds $definition.crds -}}
  {{- $admission = concat $admission $definition.admission -}}
  {{- $conversions = merge $conversions $definition.conversions -}}
{{- end -}}
{{- $serves := and $values.gateway.enabled $values.webhooks.enabled -}}

{{- $tag := $values.image.tag | default .Chart.AppVersion -}}
{{- $image := include "longshore.image" (merge (dict "tag" $tag) $values.image) -}}
{{- $toolsDefaults := dict "repository" $values.image.repository "tag" (printf "%s-tools" $tag) -}}
{{- $toolsImage := include "longshore.image" (merge (deepCopy $values.toolsImage) $toolsDefaults) -}}

{{- $members := dict }}{{ $placed := dict -}}
{{- range $pool, $given := $values.pools -}}
  {{- if not (or $given.functions (hasKey $known $pool)) -}}
    {{- fail (printf "pools.%s: no function has this name, so list its functions" $pool) -}}
  {{- end -}}
  {{- range $given.functions -}}
    {{- if not (hasKey $functions .) }}{{ fail (printf "pools.%s.functions: %q is not in functions" $pool .) }}{{ end -}}
    {{- if hasKey $placed . }}{{ fail (printf "pools.%s.functions: %q is also in pools.%s" $pool . (get $placed .)) }}{{ end -}}
    {{- $_ := set $placed . $pool -}}
  {{- end -}}
{{- end -}}
{{- range $function, $definition := $functions -}}
  {{- $pool := get $placed $function | default $function -}}
  {{- if $definition.controllers }}{{ $_ := set $members $pool (append (get $members $pool | default list) $function) }}{{ end -}}
{{- end -}}

{{- $pools := list -}}
{{- range $pool, $its := $members -}}
  {{- $part := mergeOverwrite (deepCopy $values.worker) (deepCopy (get $values.pools $pool | default dict)) -}}
  {{- $needsTools := or (has "vulnerabilities" $its) (has "stack" $its) -}}
  {{- $_ := set $part "image" ($part.image | default (ternary $toolsImage $image $needsTools)) -}}
  {{- $_ = set $part "functions" $its -}}
  {{- $pools = append $pools (merge $part (dict "name" (printf "%s-worker-%s" $name $pool) "component" "worker" "pool" $pool)) -}}
{{- end -}}

{{- $plan := dict "functions" $functions "crds" ($crds | uniq | sortAlpha) "conversions" $conversions "pools" $pools -}}
{{- $_ := set $plan "admission" (ternary ($admission | uniq | sortAlpha) list $serves) -}}
{{- $_ = set $plan "webhooks" (and $serves (not (and (empty $admission) (empty $conversions)))) -}}
{{- $parts := $pools -}}
{{- range $component := ternary (list "watcher" "gateway") (list "watcher") $values.gateway.enabled -}}
  {{- $fixed := dict "name" (printf "%s-%s" $name $component) "component" $component "functions" $values.functions "image" $image -}}
  {{- $part := merge $fixed (get $values $component) -}}
  {{- $_ := set $plan $component $part -}}
  {{- $parts = append $parts $part -}}
{{- end -}}
{{- toJson (set $plan "parts" $parts) -}}
{{- end -}}
