{{/*
What the values come to, as JSON:
  functions    the enabled functions' definitions, by name
  crds         their CRDs' names
  admission    `validate` and `mutate`, if a webhook is served for it
  conversions  the path of each CRD's conversion webhook
  webhooks     whether the gateway serves any
  triggers     whether it serves any `onRequest` trigger
  deployed     whether any part runs deployed functions. Those that do have `deployed` too
  stackRunner  `pod` or `local`, if `stack` is enabled
  parts        each workload's values, with its name, component, roles, functions and image
  watcher, gateway, pools: the parts with those roles. In the small profile, one part is the first two, and no pool
*/}}
{{- define "longshore.plan" -}}
{{- $values := .Values -}}
{{- $name := include "longshore.fullname" . -}}
{{- $file := empty $values.namespaces | ternary "generated/%s.yaml" "generated/%s-confined.yaml" -}}
{{- $known := .Files.Get (printf $file "functions") | fromYaml -}}
{{- $stackRunner := has "stack" $values.functions | ternary ($values.stack.runner | default "pod") "" -}}
{{- if eq $stackRunner "local" -}}
  {{- $_ := set $known "stack" (.Files.Get (printf $file "local-stack") | fromYaml).stack -}}
{{- end -}}
{{- $poolValues := deepCopy $values.pools -}}
{{- range $pool, $given := $poolValues -}}
  {{- $isLocal := and (eq $pool "stack") (eq $stackRunner "local") -}}
  {{- include "longshore.coalesce" (list $given (include "longshore.localStackPool" $ | fromYaml) $isLocal) -}}
{{- end -}}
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

{{- $deployed := $values.deployedFunctions | default dict -}}
{{- $deployedPool := "" }}{{ $serve := list -}}
{{- if $deployed.enabled -}}
  {{- $deployedPool = $deployed.pool | default (empty $values.functions | ternary "deployed" "") -}}
  {{- $serve = $deployed.serve | default list -}}
{{- end -}}
{{- range list "validate" "mutate" }}{{ if has . $serve }}{{ $admission = append $admission . }}{{ end }}{{ end -}}

{{- $members := dict }}{{ $placed := dict -}}
{{- with $deployedPool }}{{ $_ := set $members . list }}{{ end -}}
{{- range $pool, $given := $values.pools -}}
  {{- if not (or $given.functions (hasKey $known $pool) (eq $pool $deployedPool)) -}}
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

{{- /* The parts that run controllers: what is fixed of each, and what overrides `worker` for it. */ -}}
{{- $isSmall := eq ($values.profile | default "") "small" -}}
{{- $workers := list }}{{ $overrides := dict -}}
{{- range $pool, $its := $members -}}
  {{- $given := get $poolValues $pool | default dict | deepCopy -}}
  {{- $fixed := dict "name" (printf "%s-worker-%s" $name $pool) "component" "worker" "roles" (list "worker") "pool" $pool "functions" $its -}}
  {{- $workers = append $workers (list $fixed $given) -}}
  {{- $overrides = mergeOverwrite $overrides (deepCopy $given) -}}
{{- end -}}
{{- if $isSmall -}}
  {{- $fixed := dict "name" $name "component" "manager" "roles" (list "watcher" "worker" "gateway") "functions" $values.functions -}}
  {{- $given := mergeOverwrite $overrides (dict "replicas" 1) (deepCopy ($values.manager | default dict)) -}}
  {{- $workers = list (list (merge $fixed (pick $values.gateway "tlsSecret" "service")) $given) -}}
{{- end -}}

{{- $parts := list -}}
{{- range $workers -}}
  {{- $part := mergeOverwrite (deepCopy $values.worker) (last .) (first .) -}}
  {{- $needsTools := or (has "vulnerabilities" $part.functions) (has "stack" $part.functions) -}}
  {{- $_ := set $part "image" ($part.image | default (ternary $toolsImage $image $needsTools)) -}}
  {{- /* A function needs its scratch disk in a pool of any name. */ -}}
  {{- range reverse (sortAlpha (deepCopy $part.functions)) }}{{ $part = merge $part (pick (get $poolValues . | default dict) "tmpSize") }}{{ end -}}
  {{- $_ = set $part "runsPulumi" (and (eq $stackRunner "local") (has "stack" $part.functions)) -}}
  {{- $parts = append $parts $part -}}
{{- end -}}
{{- $pools := ternary list $parts $isSmall -}}

{{- /* One part runs the deployed functions. They can join neither a dedicated controller nor a pool's own credentials. */ -}}
{{- $hosts := list }}{{ $scaledHosts := list -}}
{{- range $function := empty $deployedPool | ternary $values.functions (list "") -}}
  {{- range $part := $parts -}}
    {{- $isShared := empty $part.credentialsNamespace -}}
    {{- range $part.functions }}{{ if (get $functions .).dedicated }}{{ $isShared = false }}{{ end }}{{ end -}}
    {{- if not (and $deployed.enabled (or $isSmall (eq $part.pool $deployedPool) (has $function $part.functions))) -}}
    {{- else if not $isShared -}}
      {{- with $deployedPool }}{{ fail (printf "deployedFunctions.pool: %q is dedicated, or has its own credentials" .) }}{{ end -}}
    {{- else if eq $part.mode "standing" }}{{ $hosts = append $hosts $part -}}
    {{- else }}{{ $scaledHosts = append $scaledHosts $part -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- $host := concat $hosts $scaledHosts | first -}}
{{- with $host }}{{ $_ := set . "deployed" true }}{{ end -}}

{{- $plan := dict "functions" $functions "crds" ($crds | uniq | sortAlpha) "conversions" $conversions "pools" $pools "stackRunner" $stackRunner -}}
{{- $_ := set $plan "admission" (ternary ($admission | uniq | sortAlpha) list $serves) -}}
{{- $_ = set $plan "webhooks" (and $serves (or (has "convert" $serve) (not (and (empty $admission) (empty $conversions))))) -}}
{{- $_ = set $plan "deployed" (not (empty $host)) -}}
{{- $_ = set $plan "triggers" (and (has "triggers" $serve) $values.gateway.enabled) -}}
{{- range $functions }}{{ if and .requestTriggers $values.gateway.enabled }}{{ $_ := set $plan "triggers" true }}{{ end }}{{ end -}}
{{- range $role := ternary (list "watcher" "gateway") (list "watcher") $values.gateway.enabled -}}
  {{- if not $isSmall -}}
    {{- $fixed := dict "name" (printf "%s-%s" $name $role) "component" $role "roles" (list $role) "functions" $values.functions "image" $image "deployed" $plan.deployed -}}
    {{- $parts = append $parts (merge $fixed (get $values $role)) -}}
  {{- end -}}
  {{- $_ := set $plan $role (last $parts) -}}
{{- end -}}
{{- toJson (set $plan "parts" $parts) -}}
{{- end -}}

{{/*
Takes (list VALUES DEFAULTS APPLIES), for defaults that values.yaml cannot hold because they do not always apply. It
changes VALUES as Helm would: what is missing is filled in, and a null removes a default.
*/}}
{{- define "longshore.coalesce" -}}
{{- $values := index . 0 }}{{ $applies := index . 2 -}}
{{- range $key, $default := index . 1 -}}
  {{- if not (hasKey $values $key) }}{{ if $applies }}{{ $_ := set $values $key $default }}{{ end -}}
  {{- else if kindIs "invalid" (index $values $key) }}{{ $_ := unset $values $key -}}
  {{- else if kindIs "map" $default }}{{ include "longshore.coalesce" (list (index $values $key) $default $applies) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* The defaults of `pools.stack` when the workers run Pulumi. */}}
{{- define "longshore.localStackPool" -}}
tmpSize: 10Gi
resources:
  requests: { cpu: 500m, memory: 1Gi }
  limits: { memory: 4Gi }
autoscaling: { keysPerReplica: 4 }
# Either would interrupt updates.
drain: { deadlineSeconds: 0, backstopSeconds: 0 }
{{- end -}}
