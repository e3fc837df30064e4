{{- /* Combinations of values that the schema cannot see, and that would install and then fail or be unsafe. */ -}}
{{- $plan := include "longshore.plan" . | fromJson -}}
{{- $values := .Values -}}
{{- $hub := $values.hub -}}

{{- range $label, $_ := $values.commonLabels -}}
  {{- if regexMatch "^(app.kubernetes.io/(name|instance|component|version|managed-by)|helm.sh/chart|longshore.dev/pool)$" $label -}}
    {{- fail (printf "commonLabels: the chart sets %s, and selects its pods by such labels" $label) -}}
  {{- end -}}
{{- end -}}

{{- if not (or $values.functions $plan.deployed) }}{{ fail "functions is empty, which needs deployedFunctions.enabled" }}{{ end -}}
{{- range $pool, $given := $values.pools -}}
  {{- if and (hasKey $given "functions") (empty $given.functions) }}{{ fail (printf "pools.%s.functions is empty" $pool) }}{{ end -}}
{{- end -}}

{{- range $function, $definition := $plan.functions -}}
  {{- if eq $definition.confined (empty $values.namespaces) -}}
    {{- fail (printf "definitions.%s: print it again %s --namespaces, to match namespaces" $function (ternary "without" "with" $definition.confined)) -}}
  {{- end -}}
{{- end -}}

{{- /* Only the local runner is dedicated, which tells what a user's own definition was printed for. */ -}}
{{- if and $plan.stackRunner (ne $plan.functions.stack.dedicated (eq $plan.stackRunner "local")) -}}
  {{- fail (printf "definitions.stack: remove it, or print it again with LONGSHORE_STACK_RUNNER=%s, to match stack.runner" $plan.stackRunner) -}}
{{- end -}}

{{- if eq ($values.profile | default "") "small" -}}
  {{- if not $values.gateway.enabled }}{{ fail "gateway.enabled=false needs profile=standard: the small profile's one process is its gateway" }}{{ end -}}
  {{- if ne $plan.watcher.mode "standing" }}{{ fail (printf "mode=%s needs profile=standard: the small profile has no workers to scale" $plan.watcher.mode) }}{{ end -}}
  {{- if $plan.watcher.credentialsNamespace }}{{ fail "credentialsNamespace needs profile=standard: the small profile has one account" }}{{ end -}}
  {{- range $role := list "watcher" "gateway" -}}
    {{- range $key, $_ := omit (get $values $role) "replicas" "resources" "enabled" "existingTokenSecret" "tlsSecret" "service" -}}
      {{- fail (printf "%s.%s: the small profile has no such pods. Set manager.%s" $role $key $key) -}}
    {{- end -}}
  {{- end -}}
  {{- range $function, $definition := $plan.functions -}}
    {{- if and $definition.dedicated (gt (len $plan.functions) 1) -}}
      {{- fail (printf "functions: %q needs a pool of its own, and so profile=standard" $function) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- range $pool := $plan.pools -}}
  {{- range $pool.functions -}}
    {{- if and (get $plan.functions .).dedicated (gt (len $pool.functions) 1) -}}
      {{- fail (printf "pools.%s.functions: %q needs a pool of its own" $pool.pool .) -}}
    {{- end -}}
  {{- end -}}
  {{- if gt (int $pool.autoscaling.minReplicas) (int $pool.autoscaling.maxReplicas) -}}
    {{- fail (printf "pools.%s.autoscaling: minReplicas is above maxReplicas" $pool.pool) -}}
  {{- end -}}
  {{- with $pool.credentialsNamespace -}}
    {{- if not $hub.enabled }}{{ fail (printf "pools.%s.credentialsNamespace needs hub.enabled" $pool.pool) }}{{ end -}}
    {{- if has . (append $hub.tenants $.Release.Namespace) -}}
      {{- fail (printf "pools.%s.credentialsNamespace must be a namespace of its own: the pool can read every Secret in it" $pool.pool) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- if and (not $hub.enabled) (or $hub.tenants $hub.enable) }}{{ fail "hub.tenants and hub.enable need hub.enabled" }}{{ end -}}
{{- if ($hub.agents).url -}}
  {{- if not (and $hub.enabled $values.gateway.enabled (has "longshore" $hub.clusterSources)) -}}
    {{- fail "hub.agents.url needs hub.enabled, gateway.enabled, and longshore in hub.clusterSources" -}}
  {{- end -}}
  {{- if has (int $values.webhooks.port) (list 8443 8444) }}{{ fail "webhooks.port: with hub.agents.url, 8443 and 8444 are taken" }}{{ end -}}
{{- end -}}
{{- range $function, $_ := $hub.enable -}}
  {{- if not (has $function $values.functions) }}{{ fail (printf "hub.enable: %q is not in functions" $function) }}{{ end -}}
{{- end -}}
{{- if and (has "fleet-rbac" $values.functions) (not $hub.enabled) }}{{ fail "functions: fleet-rbac needs hub.enabled" }}{{ end -}}

{{- if eq $plan.stackRunner "pod" -}}
  {{- range $part := $plan.parts -}}
    {{- $env := mergeOverwrite (deepCopy $values.env) ($part.env | default dict) -}}
    {{- range list "STACK_STATE_DIRS" "STACK_LOCAL_REPOSITORIES" "STACK_PASS_ENV" "STACK_PLUGIN_DIR" "PULUMI" -}}
      {{- if and (has "stack" $part.functions) (get $env (print "LONGSHORE_" .)) -}}
        {{- fail (printf "env.LONGSHORE_%s is for Pulumi in the workers, and each update runs in a pod of its own. Set stack.runner=local, or remove the variable and give each Stack its image, variables and volumes in spec.workspaceTemplate" .) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- else if $plan.stackRunner -}}
  {{- if or $values.stack.image $values.stack.runnerImage -}}
    {{- fail "stack.image and stack.runnerImage need stack.runner=pod. The local runner's Pulumi is in its pool's image" -}}
  {{- end -}}
  {{- if and (or $hub.enabled (ne (len $values.namespaces) 1)) (not $values.stack.insecureNoNamespaceIsolation) -}}
    {{- fail "namespaces: stack.runner=local needs exactly one, and no hub, because its programs can reach each other's secrets. Or set stack.insecureNoNamespaceIsolation" -}}
  {{- end -}}
  {{- if and (or (gt (len $values.functions) 1) $plan.deployed) (not $values.stack.insecureSharedRedis) -}}
    {{- fail "functions: with stack.runner=local, give stack a release of its own, because its programs can steer other workers through Redis. Or set stack.insecureSharedRedis" -}}
  {{- end -}}
{{- end -}}

{{- if has "cis" $values.functions -}}
  {{- $scans := required "cis.namespace must name the namespace of the scan Jobs" $values.cis.namespace -}}
  {{- if eq $scans .Release.Namespace -}}
    {{- fail "cis.namespace must not be the release's: a Job there could run as any of Longshore's accounts" -}}
  {{- end -}}
  {{- if and $values.namespaces (not (has $scans $values.namespaces)) }}{{ fail "cis.namespace must be one of namespaces" }}{{ end -}}
{{- end -}}

{{- if and $plan.conversions (not $plan.webhooks) -}}
  {{- fail (printf "webhooks.enabled and gateway.enabled must be true: %s has a convert" (keys $plan.conversions | sortAlpha | first)) -}}
{{- end -}}
{{- with $values.webhooks -}}
  {{- if (.members).url -}}
    {{- if not (and $values.hub.enabled $plan.webhooks) }}{{ fail "webhooks.members.url needs hub.enabled, and a gateway that serves webhooks" }}{{ end -}}
    {{- if eq (int .port) 9444 }}{{ fail "webhooks.port: with webhooks.members.url, 9444 is taken" }}{{ end -}}
  {{- end -}}
  {{- if eq (eq .certificate "secret") (empty .secretName) }}{{ fail "webhooks.secretName and webhooks.certificate=secret go together" }}{{ end -}}
  {{- if and .issuerRef (ne .certificate "certManager") }}{{ fail "webhooks.issuerRef needs webhooks.certificate=certManager" }}{{ end -}}
{{- end -}}

{{- with $values.redis -}}
  {{- $addresses := list .external.url .external.sentinels .external.clusterNodes | compact | len -}}
  {{- $access := or .external.username .external.tls .external.caSecret .external.clientCertificateSecret .external.sentinelPasswordKey -}}
  {{- if and .bundled (or $addresses $access) }}{{ fail "redis.external needs redis.bundled=false" }}{{ end -}}
  {{- if and (not .bundled) (ne $addresses 1) }}{{ fail "redis.external needs exactly one of url, sentinels and clusterNodes" }}{{ end -}}
  {{- if regexMatch "://.*:.*@" .external.url }}{{ fail "redis.external.url must hold no password: put it in redis.existingSecret" }}{{ end -}}
  {{- if and .external.sentinelPasswordKey (not .existingSecret) }}{{ fail "redis.external.sentinelPasswordKey needs redis.existingSecret" }}{{ end -}}
{{- end -}}
