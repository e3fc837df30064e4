{{- /* Both take (list ROOT PLAN POOL). */}}
{{- define "longshore.drainJob" -}}
{{- $pool := last . -}}
{{- /* The keys stay in Redis, and the next Job is the retry. */ -}}
backoffLimit: 0
{{- with int $pool.drain.deadlineSeconds }}
{{- /* Five minutes more, to be scheduled and pull the image. */}}
activeDeadlineSeconds: {{ add . 300 }}
{{- else }}
{{- /* A Job that cannot start never ends by itself, and counts as running. */}}
{{- with int $pool.drain.backstopSeconds }}
activeDeadlineSeconds: {{ . }}
{{- end }}
{{- end }}
template: {{- include "longshore.pod" . | nindent 2 }}
{{- end -}}

{{- define "longshore.triggers" -}}
{{- $root := index . 0 }}{{ $plan := index . 1 }}{{ $pool := index . 2 -}}
{{- $controllers := list -}}
{{- range $pool.functions }}{{ $controllers = concat $controllers (get $plan.functions .).controllers }}{{ end -}}
- type: metrics-api
  metadata:
    {{- $query := list (empty $pool.deployed | ternary "" "deployed=true") (empty $controllers | ternary "" (print "controllers=" (join "," $controllers))) }}
    url: http://{{ $plan.watcher.name }}.{{ $root.Release.Namespace }}.svc:8080/due?{{ compact $query | join "&" }}
    {{- /* It counts running keys too, so that a pool is not scaled away under a long run. */}}
    valueLocation: demand
    targetValue: {{ int $pool.autoscaling.keysPerReplica | quote }}
    activationTargetValue: '0'
{{- end -}}

{{- $plan := include "longshore.plan" . | fromJson }}
{{- range $pool := $plan.pools }}
{{- $all := list $ $plan $pool }}
{{- $metadata := include "longshore.metadata" (list $ $pool) }}
{{- $scaling := $pool.autoscaling }}
{{- if eq $pool.mode "keda" }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- $metadata | nindent 2 }}
spec:
  scaleTargetRef: { name: {{ $pool.name }} }
  minReplicaCount: {{ $scaling.minReplicas }}
  maxReplicaCount: {{ $scaling.maxReplicas }}
  pollingInterval: {{ $scaling.pollingSeconds }}
  cooldownPeriod: {{ $scaling.cooldownSeconds }}
  triggers: {{- include "longshore.triggers" $all | nindent 4 }}
{{- else if eq $pool.mode "jobs" }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledJob
metadata: {{- $metadata | nindent 2 }}
spec:
  maxReplicaCount: {{ $scaling.maxReplicas }}
  pollingInterval: {{ $scaling.pollingSeconds }}
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 3
  {{- /* An upgrade lets running Jobs finish. */}}
  rollout: { strategy: gradual }
  triggers: {{- include "longshore.triggers" $all | nindent 4 }}
  jobTargetRef: {{- include "longshore.drainJob" $all | nindent 4 }}
{{- else if eq $pool.mode "cron" }}
---
apiVersion: batch/v1
kind: CronJob
metadata: {{- $metadata | nindent 2 }}
spec:
  schedule: {{ quote $pool.drain.schedule }}
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec: {{- include "longshore.drainJob" $all | nindent 6 }}
{{- end }}
{{- end }}
