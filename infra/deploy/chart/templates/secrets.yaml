{{- /*
The Redis password and the API token. They are rendered empty, so that two renders are equal, and a Job fills them in.
Pods wait until their key exists. Where Helm can see the cluster, it passes on the installed values and needs no Job.
*/}}
{{- $plan := include "longshore.plan" . | fromJson }}
{{- $secrets := list }}
{{- if and .Values.redis.bundled (not .Values.redis.existingSecret) }}
{{- $secrets = append $secrets (dict "name" (include "longshore.redisSecret" .) "component" "redis" "key" .Values.redis.existingSecretKey) }}
{{- end }}
{{- if and .Values.gateway.enabled (not .Values.gateway.existingTokenSecret) }}
{{- $secrets = append $secrets (dict "name" (include "longshore.apiTokenSecret" .) "component" "gateway" "key" "token") }}
{{- end }}

{{- $names := list }}{{ $args := list "generate-secrets" }}
{{- range $secret := $secrets }}
{{- $value := lookup "v1" "Secret" $.Release.Namespace .name | dig "data" .key "" | b64dec }}
{{- /* A Job without a Role could not write it, so Helm does. The list is a value even if empty, but only in a cluster. */}}
{{- if and (not $value) (not $.Values.permissions.create) (lookup "v1" "Secret" $.Release.Namespace "") }}
{{- $value = randAlphaNum 48 }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "longshore.metadata" (list $ $secret) | nindent 2 }}
{{- if $value }}
{{- /* Unlike `data`, this stays in the Secret after a rollback to a revision that lacks it. */}}
stringData: {{ dict .key $value | toJson }}
{{- else }}
{{- $names = append $names .name }}{{ $args = append $args (printf "%s/%s" .name .key) }}
{{- end }}
{{- end }}

{{- if $names }}
{{- $placement := pick $plan.watcher "image" "nodeSelector" "tolerations" "priorityClassName" "podSecurityContext" "securityContext" }}
{{- /* The other pods wait for this one, so it must not keep away from them. */}}
{{- with ($plan.watcher.affinity).nodeAffinity }}{{ $_ := set $placement "affinity" (dict "nodeAffinity" .) }}{{ end }}
{{- /* A mesh's sidecar would keep the Job from ever ending. */}}
{{- $_ := set $placement "podLabels" (merge (dict "sidecar.istio.io/inject" "false") ($plan.watcher.podLabels | default dict)) }}
{{- $_ := set $placement "podAnnotations" (merge (dict "linkerd.io/inject" "disabled") ($plan.watcher.podAnnotations | default dict)) }}
{{- $part := merge (dict "name" (printf "%s-secrets" (include "longshore.fullname" .)) "component" "secrets" "args" $args "resources" .Values.watcher.resources) $placement }}
{{- /* With `create`, it could make itself a token of any account here. */}}
{{- $rule := dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" $names "verbs" (list "get" "patch") }}
{{- include "longshore.account" (list . $part (dict .Release.Namespace (list $rule))) }}
{{- include "longshore.networkPolicy" (list . $part list) }}
{{- /* A Job cannot be changed, so another pod makes another Job. */}}
{{- $pod := include "longshore.secretsPod" (list . $part) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "longshore.metadata" (list . (dict "name" (printf "%s-%s" $part.name (sha256sum $pod | trunc 8)) "component" "secrets")) | nindent 2 }}
  {{- /* Argo CD would otherwise report the Job as missing once it has expired. */}}
  annotations: { argocd.argoproj.io/hook: Sync, argocd.argoproj.io/hook-delete-policy: 'BeforeHookCreation,HookSucceeded' }
spec:
  backoffLimit: 100
  ttlSecondsAfterFinished: 300
  template: {{- $pod | nindent 4 }}
{{- end }}

{{- /* Takes (list ROOT PART). */}}
{{- define "longshore.secretsPod" -}}
{{- $part := last . -}}
{{ include "longshore.podBase" . }}
  serviceAccountName: {{ $part.name }}
  restartPolicy: OnFailure
  containers:
    - name: secrets
      image: {{ quote $part.image }}
      imagePullPolicy: {{ (first .).Values.image.pullPolicy }}
      args: {{ toJson $part.args }}
      env: [{ name: POD_NAMESPACE, value: {{ quote (first .).Release.Namespace }} }]
      {{- include "longshore.containerLimits" $part | nindent 6 }}
      terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
