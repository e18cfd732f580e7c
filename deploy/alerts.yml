# Prometheus alert rules for `checkrein serve`, scraped as the job `checkrein`. Set the limits to your own.
groups:
  - name: checkrein-agents
    rules:
      - alert: CheckreinTasksFail
        expr: |
          sum by (agent) (increase(checkrein_tasks_total{purpose="production", status="failed"}[15m]))
            / (sum by (agent) (increase(checkrein_tasks_total{purpose="production"}[15m])) >= 20) > 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the tasks of {{ $labels.agent }} fail."
      - alert: CheckreinTasksAreSlow
        expr: |
          histogram_quantile(0.95,
            sum by (agent, le) (rate(checkrein_task_duration_seconds_bucket{purpose="production"}[15m]))) > 30
          and sum by (agent) (increase(checkrein_tasks_total{purpose="production"}[15m])) >= 20
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The p95 latency of {{ $labels.agent }} is {{ $value | humanizeDuration }}."
      - alert: CheckreinSpendIsHigh
        expr: sum(increase(checkrein_cost_usd_total[1h])) > 10
        labels: {severity: warning}
        annotations:
          summary: 'The last hour cost ${{ $value | printf "%.2f" }}.'
      - alert: CheckreinCallsAreUnpriced
        expr: sum by (model) (increase(checkrein_unpriced_calls_total[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: "Calls to {{ $labels.model }} have no price, so spend leaves them out."
      - alert: CheckreinAgentIsSilent
        expr: |
          sum by (agent) (increase(checkrein_tasks_total{purpose="production"}[30m])) == 0
          and sum by (agent) (increase(checkrein_tasks_total{purpose="production"}[1d])) >= 100
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} has finished no task for 30 minutes."

  - name: checkrein-rollouts
    rules:
      - alert: CheckreinRolledBack
        expr: |
          checkrein_rollout_state{state="rolled_back"} == 1
          and ignoring (state) time() - checkrein_rollout_changed_timestamp_seconds < 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.prompt }}@{{ $labels.candidate }} was rolled back."
      - alert: CheckreinReleaseIsWorse
        expr: |
          checkrein_rollout_state{state="worse"} == 1
          and ignoring (state) time() - checkrein_rollout_changed_timestamp_seconds < 3600
        labels: {severity: critical}
        annotations:
          summary: "The release {{ $labels.candidate }} of {{ $labels.prompt }} is worse. Roll it back where you deploy it."
      - alert: CheckreinArmsCannotBeCompared
        expr: checkrein_rollout_alarm == 1
        labels: {severity: warning}
        annotations:
          summary: "The traffic split of {{ $labels.prompt }}@{{ $labels.candidate }} differs from the configured share."
      - alert: CheckreinRolloutWaitsForAPerson
        expr: checkrein_rollout_ready == 1
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.prompt }}@{{ $labels.candidate }} is shown to be safe, and can be promoted."
      - alert: CheckreinRolloutIsNotControlled
        expr: |
          checkrein_rollout_state{state="running"} == 1
          and ignoring (state) time() - checkrein_rollout_checked_timestamp_seconds > 300
        labels: {severity: critical}
        annotations:
          summary: "No controller is checking {{ $labels.prompt }}@{{ $labels.candidate }}, so it would not be rolled back."

  - name: checkrein-queue
    rules:
      - alert: CheckreinQueueIsNearlyFull
        expr: sum(checkrein_queue_depth) / max(checkrein_queue_capacity) > 0.8
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The queue is {{ $value | humanizePercentage }} full. Start more workers."
      - alert: CheckreinTasksWaitLong
        expr: max by (agent) (checkrein_queue_longest_wait_seconds) > 300
        labels: {severity: warning}
        annotations:
          summary: "A task of {{ $labels.agent }} has waited {{ $value | humanizeDuration }} for a worker."
      - alert: CheckreinAgentHasNoWorker
        expr: sum by (agent) (checkrein_queue_depth) > 0 and sum by (agent) (checkrein_workers) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.agent }} has tasks, and no worker. Start `checkrein worker`."
      - alert: CheckreinTasksGetStuck
        expr: sum by (agent) (increase(checkrein_stuck_tasks_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A task of {{ $labels.agent }} made no progress, and was taken from its worker."
      - alert: CheckreinTaskWasGivenUp
        expr: sum by (agent) (increase(checkrein_given_up_tasks_total[30m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A task of {{ $labels.agent }} kept losing its worker, and failed. The server's log has its id."

  - name: checkrein-server
    rules:
      - alert: CheckreinIsDown
        expr: up{job="checkrein"} == 0 or absent(up{job="checkrein"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot scrape checkrein."
      - alert: CheckreinIsBehind
        expr: sum(increase(checkrein_refused_requests_total{status="503"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The server is rejecting requests: it is overloaded, or its queue or disk is full."
      - alert: CheckreinJobFails
        expr: sum by (name) (increase(checkrein_job_runs_total{outcome="failed"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The job {{ $labels.name }} keeps failing. The server's log says why."
      - alert: CheckreinAlertsDoNotArrive
        expr: checkrein_alert_messages{state="waiting"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Deliveries to a webhook are failing. `checkrein alerts` says why."
