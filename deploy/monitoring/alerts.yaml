# Prometheus rules. They expect Berth's services in jobs whose names hold "berth", one job for each role.
groups:
- name: berth
  rules:
  - alert: BerthServiceDown
    expr: max by (job) (up{job=~".*berth.*"}) == 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No replica of {{ $labels.job }} answers.
      remedy: Run `berth doctor`, and start the service again.
  - alert: BerthServiceNotReady
    expr: berth_ready == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.job }} on {{ $labels.instance }} has lost the bus or its plane."
      remedy: Its /readyz names the cause.
  - alert: BerthNoLeader
    expr: max by (job) (berth_leader) == 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No replica of {{ $labels.job }} leads.
      remedy: Replicas elect a leader over the bus, so check the bus with `berth doctor`.
  - alert: BerthBrakeHolds
    expr: sum by (job) (berth_provider_braked) > 0
    labels: {severity: critical}
    annotations:
      summary: The brake holds {{ $value }} deleted clusters.
      remedy: Find out who deleted them. `berth confirm` lists them, and its help says how to destroy or keep them.
  - alert: BerthWritesFail
    expr: sum by (job) (rate(berth_failures_total[5m])) > 0.02
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A plane keeps refusing or not answering the writes of {{ $labels.job }}.
      remedy: The service's log names the object and the refusal.
  - alert: BerthClustersBroken
    expr: sum by (job) (berth_provider_broken) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} clusters do not answer, or their driver fails."
      remedy: Run `berth get clusters`, and `berth explain` on those that are not ready.
  - alert: BerthClustersWaitForWorkers
    expr: max by (job) (berth_provider_backlog) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} clusters wait for a worker with a free slot."
      remedy: Add workers, or raise their concurrency.
  - alert: BerthRequestsWait
    expr: max by (purpose) (berth_purpose_longest_wait_seconds) > 900
    labels: {severity: warning}
    annotations:
      summary: A request for the purpose {{ $labels.purpose }} has waited for over 15 minutes.
      remedy: Its status says why. If the purpose has reached maxClusters, raise that or release clusters.
  - alert: BerthWarmPoolEmpty
    expr: max by (purpose) (berth_purpose_warm_ready) == 0 and max by (purpose) (berth_purpose_warm_wanted) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The purpose {{ $labels.purpose }} has had no ready warm cluster for 15 minutes.
      remedy: Run `berth get clusters`. If they are taken as fast as they are made, raise the purpose's `warm`.
  - alert: BerthPlannerBehind
    expr: berth_tasks > 1000
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.job }} has had over 1000 open tasks for ten minutes."
      remedy: Look for a slow plane, or for a service that is short of CPU.
  - alert: BerthCertificateEnds
    expr: berth_certificate_expiry_timestamp_seconds > 0 and berth_certificate_expiry_timestamp_seconds - time() < 30 * 86400
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: The certificate of {{ $labels.job }} ends within 30 days, so renewal has stopped.
      remedy: Run `berth doctor`, which names the files.
  - alert: BerthSpansDropped
    expr: sum by (job) (rate(berth_spans_dropped_total[10m])) > 0
    for: 30m
    labels: {severity: info}
    annotations:
      summary: Spans of {{ $labels.job }} do not reach the collector.
      remedy: The service's log has the collector's answer.
