# The alerts of docs/operate/operations.md. templates/monitoring/rules.yaml fills in $scope, which selects one release, and
# $threshold. Gauges that are read from Redis are the same in every process, and so are combined with max.
alerts:
  LongshoreNoWatcher:
    severity: critical
    for: 5m
    expr: >-
      absent(longshore_processes{$scope, role="watcher"} > 0)
      unless on () max(longshore_redis_up{$scope}) == 0
    summary: No watcher is alive, or no process is scraped. Changes are not noticed.
  LongshoreRedisUnavailable:
    severity: critical
    for: 2m
    expr: max(longshore_redis_up{$scope}) == 0
    summary: No process can read all of its data from Redis. Reconciling has stopped, in some clusters or all.
  LongshoreRedisMemoryHigh:
    severity: warning
    for: 10m
    threshold: 0.8
    expr: >-
      max by (server) (longshore_redis_memory_bytes{$scope} / longshore_redis_memory_limit_bytes{$scope})
      > $threshold
    summary: Redis {{ $labels.server }} uses {{ $value | humanizePercentage }} of its maxmemory.
  LongshoreNoGateway:
    severity: critical
    for: 5m
    needsGateway: true
    expr: absent(up{$scope, component="gateway"} == 1)
    summary: No gateway answers. The API, the console and the webhooks may be down.
  LongshoreProcessDown:
    severity: warning
    for: 10m
    expr: max by (component, pod) (up{$scope}) == 0
    summary: The {{ $labels.component }} {{ $labels.pod }} cannot be scraped.
  LongshoreProcessNotReady:
    severity: warning
    for: 15m
    expr: >-
      max by (component, pod) (longshore_ready{$scope}) == 0
      unless on () max(longshore_redis_up{$scope}) == 0
    summary: The {{ $labels.component }} {{ $labels.pod }} is not ready.

  # This needs no worker's own metrics, so it also holds for pools that scale to zero or run as Jobs. A brief
  # Job may never be seen running, but the number falls, which is what `resets` counts.
  LongshoreWorkStalled:
    severity: critical
    for: 15m
    expr: >-
      max by (cluster, controller) (longshore_due_work{$scope}) > 0
      and on (cluster, controller) max by (cluster, controller) (longshore_queue_depth{$scope, state="running"}) == 0
      unless on (cluster, controller) resets(longshore_due_work{$scope}[5m]) > 0
      unless on (cluster) longshore_breaker_state{$scope} > 0
    summary: '{{ $value }} keys of {{ $labels.controller }} are due in {{ $labels.cluster }}, and none runs.'
  LongshoreBacklog:
    severity: warning
    for: 30m
    threshold: 1000
    expr: max by (cluster, controller) (longshore_due_work{$scope}) > $threshold
    summary: '{{ $value }} keys of {{ $labels.controller }} wait for a worker in {{ $labels.cluster }}.'
  LongshoreKeysFailing:
    severity: warning
    for: 30m
    threshold: 0
    expr: max by (cluster, controller) (longshore_failing_keys{$scope}) > $threshold
    summary: '{{ $value }} keys of {{ $labels.controller }} fail in {{ $labels.cluster }}.'
  # An object that is retried counts as in progress during each try.
  LongshoreObjectsNotReady:
    severity: warning
    for: 15m
    threshold: 0
    expr: max by (cluster, controller) (max_over_time(longshore_not_ready_objects{$scope}[5m])) > $threshold
    summary: '{{ $value }} objects of {{ $labels.controller }} are not ready in {{ $labels.cluster }}.'
  # A busy cluster always has some object in progress, so this goes by the age of the oldest.
  LongshoreProgressSlow:
    severity: warning
    for: 15m
    threshold: 3600
    expr: max by (cluster, controller) (longshore_longest_progress_seconds{$scope}) > $threshold
    summary: An object of {{ $labels.controller }} in {{ $labels.cluster }} has been in progress for {{ $value | humanizeDuration }}.
  # A stuck run starts again after each timeout, and for a moment does not count.
  LongshoreRunsStuck:
    severity: warning
    for: 10m
    threshold: 0
    expr: max by (cluster, controller) (max_over_time(longshore_stuck_runs{$scope}[2m])) > $threshold
    summary: '{{ $value }} runs of {{ $labels.controller }} are stuck in {{ $labels.cluster }}.'
  LongshoreWorkerMismatch:
    severity: warning
    for: 15m
    expr: >-
      max(longshore_worker_mismatches{$scope}) > 0
      unless on () max(longshore_processes{$scope, role="watcher"}) == 0
    summary: A worker has functions or settings that the watchers lack, so some keys never run.

  # A stream in trouble moves between watchers, and reads as listing for a moment each time.
  LongshoreStreamRefused:
    severity: warning
    for: 10m
    expr: max by (cluster) (max_over_time(longshore_streams{$scope, state="refused"}[2m])) > 0
    summary: '{{ $labels.cluster }} forbids a watch, or lacks its CRD.'
  LongshoreStreamFailing:
    severity: warning
    for: 10m
    expr: max by (cluster) (max_over_time(longshore_streams{$scope, state="failing"}[2m])) > 0
    summary: A watch of {{ $labels.cluster }} keeps failing, so its mirror is out of date.
  # A cluster with too many keys or withheld writes runs for a moment at each try.
  LongshoreOverQuota:
    severity: warning
    for: 5m
    expr: max by (cluster) (max_over_time(longshore_over_quota{$scope}[2m])) > 0
    summary: "{{ $labels.cluster }} is stopped, because it is over its quota or its tenant's."
  LongshoreQuotaNearlyUsed:
    severity: warning
    for: 15m
    threshold: 0.8
    expr: max by (cluster, resource) (longshore_quota_usage_ratio{$scope}) > $threshold
    summary: '{{ $labels.cluster }} or its tenant uses {{ $value | humanizePercentage }} of the quota of {{ $labels.resource }}.'
  LongshoreClusterUnreachable:
    severity: warning
    for: 5m
    expr: max by (cluster) (longshore_breaker_state{$scope}) > 0
    summary: A worker cannot reach {{ $labels.cluster }}, or is refused by it.
  LongshoreApiErrors:
    severity: warning
    for: 15m
    threshold: 0.1
    expr: >-
      sum by (cluster) (rate(longshore_api_requests_total{$scope, code=~"429|5.."}[5m]))
      / sum by (cluster) (rate(longshore_api_requests_total{$scope}[5m]))
      > $threshold
    summary: '{{ $labels.cluster }} throttles or fails {{ $value | humanizePercentage }} of the requests.'
  # A pool with credentials of its own refuses each cluster that it has none for, whether or not it has work there.
  LongshoreRegistrationProblem:
    severity: warning
    for: 15m
    expr: max by (cluster) (longshore_registration_problem{$scope, component!="worker"}) > 0
    summary: The registration of {{ $labels.cluster }} is refused, or its last edit is, or its token is not renewed.
  LongshoreFunctionProblem:
    severity: warning
    for: 15m
    expr: max by (function, reason) (longshore_function_problem{$scope}) > 0
    summary: The deployed function {{ $labels.function }} has the problem {{ $labels.reason }}.
  LongshoreTokenExpiring:
    severity: warning
    for: 15m
    threshold: 14
    expr: >-
      (min by (cluster) (longshore_token_expiry_timestamp_seconds{$scope}) - time()) / 86400 < $threshold
      unless min by (cluster) (longshore_token_renewing{$scope}) == 1
    summary: The token for {{ $labels.cluster }} has {{ $value | printf "%.0f" }} days left.

  LongshoreWebhookErrors:
    severity: critical
    for: 5m
    threshold: 0.05
    expr: >-
      sum by (webhook) (rate(longshore_webhook_requests_total{$scope, result="error"}[5m]))
      / sum by (webhook) (rate(longshore_webhook_requests_total{$scope}[5m]))
      > $threshold
    summary: The webhook {{ $labels.webhook }} fails {{ $value | humanizePercentage }} of its reviews.
  LongshoreWebhookSlow:
    severity: warning
    for: 15m
    threshold: 1
    expr: >-
      histogram_quantile(0.99, sum by (webhook, le) (rate(longshore_webhook_seconds_bucket{$scope}[5m])))
      > $threshold
    summary: The webhook {{ $labels.webhook }} takes {{ $value | humanizeDuration }} at the 99th percentile.
  LongshoreWebhookNotRegistered:
    severity: warning
    for: 10m
    expr: min by (pod) (longshore_webhook_registered{$scope}) == 0
    summary: "{{ $labels.pod }} cannot keep the webhooks' certificate or registrations current."
  LongshoreWebhookCertificateExpiring:
    severity: warning
    for: 15m
    threshold: 14
    expr: >-
      (min by (host) (longshore_webhook_certificate_expiry_timestamp_seconds{$scope}) - time()) / 86400
      < $threshold
    summary: The certificate for {{ $labels.host }} has {{ $value | printf "%.0f" }} days left.

  LongshoreFindingsIncomplete:
    severity: warning
    for: 2h
    expr: max by (cluster, controller) (longshore_findings_complete{$scope}) == 0
    summary: The findings of {{ $labels.controller }} in {{ $labels.cluster }} may be missing or old.
  LongshoreScansFailing:
    severity: warning
    for: 2h
    threshold: 0
    expr: max by (cluster, controller) (longshore_failed_scans{$scope}) > $threshold
    summary: '{{ $labels.controller }} cannot scan {{ $value }} subjects in {{ $labels.cluster }}.'
