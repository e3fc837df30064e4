# The Grafana dashboard, which templates/monitoring/dashboard.yaml lays out. $scope selects one release. $clusters
# adds the chosen clusters, $controllers the chosen controllers, and $lanes both. `queries` maps a legend to a query.
rows:
  - title: Overview
    type: stat
    panels:
      - title: Watchers
        redBelow: 1
        queries:
          watchers: max(longshore_processes{$scope, role="watcher"})
      - title: Workers
        description: Zero is normal for pools that scale to zero.
        queries:
          workers: max(longshore_processes{$scope, role="worker"})
      - title: Redis up
        redBelow: 1
        queries:
          up: max(longshore_redis_up{$scope})
      - title: Active clusters
        queries:
          active: max(longshore_clusters{$scope, state="active"})
      - title: Due keys
        queries:
          due: sum(max by (cluster, controller) (longshore_due_work{$lanes}))
      - title: Failing or not ready
        redFrom: 1
        queries:
          failing: sum(max by (cluster, controller) (longshore_failing_keys{$lanes}))
          not ready: sum(max by (cluster, controller) (longshore_not_ready_objects{$lanes}))

  - title: Work
    panels:
      - title: Runs by result
        unit: ops
        queries:
          '{{result}}': sum by (result) (rate(longshore_reconciles_total{$lanes}[$__rate_interval]))
      - title: Keys by state
        queries:
          '{{state}}': sum by (state) (max by (cluster, controller, state) (longshore_queue_depth{$lanes}))
      - title: Most failing keys and stuck runs
        queries:
          '{{cluster}} {{controller}}': topk(10, max by (cluster, controller) (longshore_failing_keys{$lanes}) > 0)
          'stuck: {{cluster}} {{controller}}': topk(10, max by (cluster, controller) (longshore_stuck_runs{$lanes}) > 0)
      - title: Most objects not ready or in progress
        queries:
          '{{cluster}} {{controller}}': topk(10, max by (cluster, controller) (longshore_not_ready_objects{$lanes}) > 0)
          'in progress: {{cluster}} {{controller}}': >-
            topk(10, max by (cluster, controller) (longshore_progressing_objects{$lanes}) > 0)
      - title: Wait for a worker, p99
        description: In all clusters. Resyncs wait behind changes, and are included.
        unit: s
        queries:
          '{{controller}}': >-
            histogram_quantile(0.99, sum by (controller, le)
            (rate(longshore_queue_wait_seconds_bucket{$controllers}[$__rate_interval])))
      - title: Length of a run, p99
        description: In all clusters.
        unit: s
        queries:
          '{{controller}}': >-
            histogram_quantile(0.99, sum by (controller, le)
            (rate(longshore_reconcile_seconds_bucket{$controllers}[$__rate_interval])))
      - title: Runs at once
        description: The average in all workers. Compare it with their number times their concurrency.
        queries:
          '{{controller}}': sum by (controller) (rate(longshore_reconcile_seconds_sum{$controllers}[$__rate_interval]))

  - title: Watching
    panels:
      - title: Changes by kind
        unit: ops
        queries:
          '{{kind}}': sum by (kind) (rate(longshore_watch_events_total{$clusters}[$__rate_interval]))
      - title: Streams by state
        queries:
          '{{state}}': sum by (state) (longshore_streams{$clusters})
      - title: Event to Redis, p99
        description: In all clusters.
        unit: s
        queries:
          '{{kind}}': >-
            histogram_quantile(0.99, sum by (kind, le)
            (rate(longshore_watch_lag_seconds_bucket{$scope}[$__rate_interval])))

  - title: Clusters
    panels:
      - title: API requests by code
        unit: reqps
        queries:
          '{{code}}': sum by (code) (rate(longshore_api_requests_total{$clusters}[$__rate_interval]))
      - title: API answers, p99
        description: In all clusters.
        unit: s
        queries:
          '{{method}}': >-
            histogram_quantile(0.99, sum by (method, le)
            (rate(longshore_api_request_seconds_bucket{$scope}[$__rate_interval])))
      - title: Full lists by cause
        unit: ops
        queries:
          '{{cause}}': sum by (cause) (rate(longshore_relists_total{$clusters}[$__rate_interval]))
      - title: Clusters by state
        queries:
          '{{state}}': max by (state) (longshore_clusters{$scope, component!="worker"})
      - title: Unreachable clusters
        description: 1 is a half-open breaker, and 2 an open one.
        queries:
          '{{cluster}}': max by (cluster) (longshore_breaker_state{$clusters}) > 0
      - title: Tokens that expire first
        unit: s
        queries:
          '{{cluster}}': bottomk(10, min by (cluster) (longshore_token_expiry_timestamp_seconds{$clusters}) - time())

  - title: Webhooks
    panels:
      - title: Reviews by result
        unit: reqps
        queries:
          '{{result}}': sum by (result) (rate(longshore_webhook_requests_total{$scope}[$__rate_interval]))
      - title: Time to answer, p99
        unit: s
        queries:
          '{{webhook}}': >-
            histogram_quantile(0.99, sum by (webhook, le)
            (rate(longshore_webhook_seconds_bucket{$scope}[$__rate_interval])))
      - title: Certificate's remaining life
        unit: s
        queries:
          '{{host}}': min by (host) (longshore_webhook_certificate_expiry_timestamp_seconds{$scope}) - time()

  - title: Findings
    panels:
      - title: Findings by severity
        queries:
          '{{severity}}': sum by (severity) (max by (cluster, controller, severity) (longshore_findings{$lanes}))
      - title: Subjects without a good scan
        queries:
          failed: sum(max by (cluster, controller) (longshore_failed_scans{$lanes}))
          pending: sum(max by (cluster, controller) (longshore_pending_scans{$lanes}))
          not covered: sum(max by (cluster, controller) (longshore_uncovered_scans{$lanes}))
      - title: Clusters with incomplete findings
        queries:
          '{{controller}}': sum by (controller) (1 - max by (cluster, controller) (longshore_findings_complete{$lanes}))

  - title: Resources
    panels:
      - title: CPU
        description: Of one core, without the programs that functions start. A process has one event loop.
        unit: percentunit
        queries:
          '{{pod}}': sum by (pod) (rate(process_cpu_seconds_total{$scope}[$__rate_interval]))
      - title: Resident memory
        unit: bytes
        queries:
          '{{pod}}': sum by (pod) (process_resident_memory_bytes{$scope})
      - title: Redis memory
        unit: bytes
        queries:
          '{{server}}': max by (server) (longshore_redis_memory_bytes{$scope})
          '{{server}} limit': max by (server) (longshore_redis_memory_limit_bytes{$scope})
