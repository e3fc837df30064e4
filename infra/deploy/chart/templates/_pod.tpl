{{/* Takes (list ROOT PART). A pod template up to its containers, for Longshore and Redis alike. */}}
{{- define "longshore.podBase" -}}
{{- $root := first . }}{{ $part := last . -}}
metadata:
  {{- $labels := printf "%s\n%s" (include "longshore.labels" $root) (include "longshore.partLabels" .) | fromYaml }}
  {{- /* A new chart would otherwise restart Redis, and empty it. */}}
  {{- if eq $part.component "redis" }}{{ $labels = omit $labels "helm.sh/chart" "app.kubernetes.io/version" }}{{ end }}
  labels: {{- merge $labels ($part.podLabels | default dict) | toYaml | nindent 4 }}
  {{- with $part.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- /* A Service's variables, such as REDIS_PORT, could be taken for settings. */}}
  enableServiceLinks: false
  {{- $user := eq $part.component "redis" | ternary 999 1000 }}
  {{- $context := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
  {{- /* OpenShift assigns the IDs, and refuses a pod that chooses its own. */}}
  {{- if not ($root.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
  {{- $context = merge $context (dict "runAsUser" $user "runAsGroup" $user "fsGroup" $user) }}
  {{- end }}
  securityContext: {{- mergeOverwrite $context ($part.podSecurityContext | default dict) | toYaml | nindent 4 }}
  {{- with $root.Values.imagePullSecrets }}
  imagePullSecrets: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with pick $part "nodeSelector" "tolerations" "affinity" "priorityClassName" "topologySpreadConstraints" }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  {{- if not (hasKey $part "topologySpreadConstraints") }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "longshore.selector" . | nindent 10 }}
  {{- end }}
{{- end -}}

{{/* Takes a part. */}}
{{- define "longshore.containerLimits" -}}
{{- $context := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) -}}
securityContext: {{- mergeOverwrite $context (.securityContext | default dict) | toYaml | nindent 2 }}
{{- $resources := .resources | default dict | deepCopy }}
{{- /* The scheduler ignores a volume's size. A limit needs no request, which Kubernetes then copies from it. */}}
{{- if and .tmpSize (not (dig "limits" "ephemeral-storage" "" $resources)) }}
{{- $resources = merge $resources (dict "requests" (dict "ephemeral-storage" .tmpSize)) }}
{{- end }}
resources: {{- toYaml $resources | nindent 2 }}
{{- end -}}

{{/* Takes a part. A process gives itself 8 s beyond its work. Pulumi gets 5 minutes to stop, and a webhook 35 s. */}}
{{- define "longshore.terminationGrace" -}}
{{- $work := add (eq .component "gateway" | ternary 0 (.shutdownGraceSeconds | default 20)) (has "gateway" .roles | ternary 35 0) -}}
{{- $pulumi := empty .runsPulumi | ternary 0 300 -}}
{{ .terminationGracePeriodSeconds | default (add $work $pulumi 10) | int }}
{{- end -}}

{{/* Takes (list ROOT PLAN PART). The pod template of a watcher, a gateway, a standing worker, a drain or a manager. */}}
{{- define "longshore.pod" -}}
{{- $root := index . 0 }}{{ $plan := index . 1 }}{{ $part := index . 2 }}{{ $values := $root.Values -}}
{{- $drains := has $part.mode (list "jobs" "cron") -}}
{{- $webhooks := and (has "gateway" $part.roles) $plan.webhooks -}}
{{- $secrets := dict "api-tls" $part.tlsSecret "redis-ca" $values.redis.external.caSecret "redis-client" $values.redis.external.clientCertificateSecret -}}
{{- if and $webhooks (ne $values.webhooks.certificate "selfSigned") -}}
  {{- $_ := set $secrets "webhook-tls" ($values.webhooks.secretName | default (printf "%s-webhooks-issued" (include "longshore.fullname" $root))) -}}
{{- end -}}
{{ include "longshore.podBase" (list $root $part) }}
  serviceAccountName: {{ $part.name }}
  terminationGracePeriodSeconds: {{ include "longshore.terminationGrace" $part }}
  {{- if $drains }}
  restartPolicy: Never
  {{- end }}
  containers:
    - name: {{ $part.component }}
      image: {{ quote $part.image }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      args:
        - {{ get (dict "watcher" "watch" "worker" "work" "gateway" "serve" "manager" "run") $part.component }}
        {{- if $drains }}
        - --drain
        {{- with int $part.drain.deadlineSeconds }}
        - --deadline={{ . }}s
        {{- end }}
        {{- end }}
      env: {{- include "longshore.env" . | trim | nindent 8 }}
      ports:
        - { name: http, containerPort: 8080 }
        {{- if $webhooks }}
        - { name: webhooks, containerPort: {{ $values.webhooks.port }} }
        {{- if ($values.webhooks.members).url }}
        - { name: member-webhooks, containerPort: 9444 }
        {{- end }}
        {{- end }}
        {{- if and (has "gateway" $part.roles) $plan.triggers }}
        - { name: triggers, containerPort: 8081 }
        {{- end }}
        {{- if and (has "gateway" $part.roles) ($values.hub.agents).url }}
        - { name: agents, containerPort: 8443 }
        - { name: relay, containerPort: 8444 }
        {{- end }}
      {{- $scheme := empty $part.tlsSecret | ternary "HTTP" "HTTPS" }}
      startupProbe:
        httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: 60
      livenessProbe:
        httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
        timeoutSeconds: 5
        failureThreshold: 6
      {{- if not $drains }}
      readinessProbe:
        httpGet: { path: {{ ternary "/readyz/webhooks" "/readyz" $webhooks }}, port: http, scheme: {{ $scheme }} }
        periodSeconds: 5
        timeoutSeconds: 3
      {{- end }}
      {{- include "longshore.containerLimits" $part | nindent 6 }}
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        - { name: tmp, mountPath: /tmp }
        {{- range $volume, $secret := $secrets }}
        {{- if $secret }}
        - { name: {{ $volume }}, mountPath: /etc/longshore/{{ $volume }}, readOnly: true }
        {{- end }}
        {{- end }}
        {{- with concat $values.volumeMounts ($part.volumeMounts | default list) }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    - name: tmp
      emptyDir: { sizeLimit: {{ $part.tmpSize | default "256Mi" }} }
    {{- range $volume, $secret := $secrets }}
    {{- if $secret }}
    - name: {{ $volume }}
      secret:
        secretName: {{ quote $secret }}
        {{- /* The Secret of a CA may hold its key too. */}}
        {{- if eq $volume "redis-ca" }}
        items: [{ key: ca.crt, path: ca.crt }]
        {{- end }}
    {{- end }}
    {{- end }}
    {{- with concat $values.volumes ($part.volumes | default list) }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end -}}
