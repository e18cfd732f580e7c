# promtool test rules deploy/alerts.test.yml
# Each test has series that must raise the alert, beside series or times that must not.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: failures, of production and with enough tasks
    interval: 1m
    input_series:
      - {series: 'checkrein_tasks_total{agent="bad", purpose="production", status="failed"}', values: 0+1x30}
      - {series: 'checkrein_tasks_total{agent="bad", purpose="production", status="completed"}', values: 0+3x30}
      - {series: 'checkrein_tasks_total{agent="good", purpose="production", status="failed"}', values: 0+1x30}
      - {series: 'checkrein_tasks_total{agent="good", purpose="production", status="completed"}', values: 0+19x30}
      - {series: 'checkrein_tasks_total{agent="good", purpose="shadow", status="failed"}', values: 0+20x30}
      - {series: 'checkrein_tasks_total{agent="rare", purpose="production", status="failed"}', values: 0+1x30}
    alert_rule_test:
      - alertname: CheckreinTasksFail
        eval_time: 30m
        exp_alerts:
          - exp_labels: {agent: bad, severity: critical}
            exp_annotations: {summary: 25% of the tasks of bad fail.}

  - name: latency
    interval: 1m
    input_series:
      - {series: 'checkrein_tasks_total{agent="slow", purpose="production"}', values: 0+10x30}
      - {series: 'checkrein_task_duration_seconds_bucket{agent="slow", purpose="production", le="20.0"}', values: 0x30}
      - {series: 'checkrein_task_duration_seconds_bucket{agent="slow", purpose="production", le="60.0"}', values: 0+10x30}
      - {series: 'checkrein_task_duration_seconds_bucket{agent="slow", purpose="production", le="+Inf"}', values: 0+10x30}
      - {series: 'checkrein_tasks_total{agent="quick", purpose="production"}', values: 0+10x30}
      - {series: 'checkrein_task_duration_seconds_bucket{agent="quick", purpose="production", le="20.0"}', values: 0+10x30}
      - {series: 'checkrein_task_duration_seconds_bucket{agent="quick", purpose="production", le="+Inf"}', values: 0+10x30}
    alert_rule_test:
      - alertname: CheckreinTasksAreSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {agent: slow, severity: warning}
            exp_annotations: {summary: The p95 latency of slow is 58s.}

  - name: spend
    interval: 1m
    input_series:
      - {series: 'checkrein_cost_usd_total{model="priced"}', values: 0+0.1x60 6.5+0.5x70}
      - {series: 'checkrein_unpriced_calls_total{model="priced"}', values: 0x130}
      - {series: 'checkrein_unpriced_calls_total{model="own"}', values: 0+1x130}
    alert_rule_test:
      - {alertname: CheckreinSpendIsHigh, eval_time: 60m}
      - alertname: CheckreinSpendIsHigh
        eval_time: 130m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The last hour cost $30.00.}
      - alertname: CheckreinCallsAreUnpriced
        eval_time: 60m
        exp_alerts:
          - exp_labels: {model: own, severity: info}
            exp_annotations: {summary: "Calls to own have no price, so spend leaves them out."}

  - name: silence, of an agent that was busy
    interval: 1m
    input_series:
      - {series: 'checkrein_tasks_total{agent="gone", purpose="production"}', values: 0+10x20 200x50}
      - {series: 'checkrein_tasks_total{agent="busy", purpose="production"}', values: 0+10x70}
      - {series: 'checkrein_tasks_total{agent="rare", purpose="production"}', values: 0+1x5 5x65}
    alert_rule_test:
      - {alertname: CheckreinAgentIsSilent, eval_time: 40m}
      - alertname: CheckreinAgentIsSilent
        eval_time: 60m
        exp_alerts:
          - exp_labels: {agent: gone, severity: warning}
            exp_annotations: {summary: gone has finished no task for 30 minutes.}

  - name: a rollback, for an hour
    interval: 1m
    input_series:
      - {series: 'checkrein_rollout_state{prompt="support", candidate="1.1.0", state="rolled_back"}', values: 0x9 1x70}
      - {series: 'checkrein_rollout_changed_timestamp_seconds{prompt="support", candidate="1.1.0"}', values: 0x9 600x70}
    alert_rule_test:
      - {alertname: CheckreinRolledBack, eval_time: 5m}
      - alertname: CheckreinRolledBack
        eval_time: 11m
        exp_alerts:
          - exp_labels: {prompt: support, candidate: 1.1.0, state: rolled_back, severity: warning}
            exp_annotations: {summary: support@1.1.0 was rolled back.}
      - {alertname: CheckreinRolledBack, eval_time: 75m}

  - name: a watched release that is worse, for an hour
    interval: 1m
    input_series:
      - {series: 'checkrein_rollout_state{prompt="support", candidate="v2", state="worse"}', values: 0x9 1x70}
      - {series: 'checkrein_rollout_changed_timestamp_seconds{prompt="support", candidate="v2"}', values: 0x9 600x70}
    alert_rule_test:
      - {alertname: CheckreinReleaseIsWorse, eval_time: 5m}
      - alertname: CheckreinReleaseIsWorse
        eval_time: 11m
        exp_alerts:
          - exp_labels: {prompt: support, candidate: v2, state: worse, severity: critical}
            exp_annotations: {summary: The release v2 of support is worse. Roll it back where you deploy it.}
      - {alertname: CheckreinReleaseIsWorse, eval_time: 75m}

  - name: a rollout that needs a person
    interval: 1m
    input_series:
      - {series: 'checkrein_rollout_alarm{prompt="support", candidate="1.1.0"}', values: 1x4 0x15}
      - {series: 'checkrein_rollout_ready{prompt="support", candidate="1.1.0"}', values: 0x4 1x15}
      - {series: 'checkrein_rollout_state{prompt="support", candidate="1.1.0", state="running"}', values: 1x20}
      - {series: 'checkrein_rollout_checked_timestamp_seconds{prompt="support", candidate="1.1.0"}', values: 0+60x10 600x10}
    alert_rule_test:
      - alertname: CheckreinArmsCannotBeCompared
        eval_time: 2m
        exp_alerts:
          - exp_labels: {prompt: support, candidate: 1.1.0, severity: warning}
            exp_annotations: {summary: The traffic split of support@1.1.0 differs from the configured share.}
      - {alertname: CheckreinRolloutWaitsForAPerson, eval_time: 2m}
      - {alertname: CheckreinArmsCannotBeCompared, eval_time: 10m}
      - alertname: CheckreinRolloutWaitsForAPerson
        eval_time: 10m
        exp_alerts:
          - exp_labels: {prompt: support, candidate: 1.1.0, severity: info}
            exp_annotations: {summary: "support@1.1.0 is shown to be safe, and can be promoted."}
      - {alertname: CheckreinRolloutIsNotControlled, eval_time: 10m}
      - alertname: CheckreinRolloutIsNotControlled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {prompt: support, candidate: 1.1.0, state: running, severity: critical}
            exp_annotations: {summary: "No controller is checking support@1.1.0, so it would not be rolled back."}

  - name: the queue
    interval: 1m
    input_series:
      - {series: checkrein_queue_capacity, values: 100x20}
      - {series: 'checkrein_queue_depth{agent="support"}', values: 10x9 90x10}
      - {series: 'checkrein_queue_depth{agent="idle"}', values: 0x20}
      - {series: 'checkrein_workers{agent="support"}', values: 2x9 0x10}
      - {series: 'checkrein_workers{agent="idle"}', values: 0x20}
      - {series: 'checkrein_queue_longest_wait_seconds{agent="support"}', values: 5x9 600x10}
      - {series: 'checkrein_stuck_tasks_total{agent="support"}', values: 4x9 5x10}
      - {series: 'checkrein_given_up_tasks_total{agent="support"}', values: 0x9 1x10}
    alert_rule_test:
      - {alertname: CheckreinQueueIsNearlyFull, eval_time: 9m}
      - alertname: CheckreinQueueIsNearlyFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: The queue is 90% full. Start more workers.}
      - {alertname: CheckreinTasksWaitLong, eval_time: 9m}
      - alertname: CheckreinTasksWaitLong
        eval_time: 20m
        exp_alerts:
          - exp_labels: {agent: support, severity: warning}
            exp_annotations: {summary: A task of support has waited 10m 0s for a worker.}
      - {alertname: CheckreinAgentHasNoWorker, eval_time: 9m}
      - alertname: CheckreinAgentHasNoWorker
        eval_time: 20m
        exp_alerts:
          - exp_labels: {agent: support, severity: critical}
            exp_annotations: {summary: "support has tasks, and no worker. Start `checkrein worker`."}
      - {alertname: CheckreinTasksGetStuck, eval_time: 9m}
      - alertname: CheckreinTasksGetStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {agent: support, severity: warning}
            exp_annotations: {summary: "A task of support made no progress, and was taken from its worker."}
      - {alertname: CheckreinTaskWasGivenUp, eval_time: 9m}
      - alertname: CheckreinTaskWasGivenUp
        eval_time: 20m
        exp_alerts:
          - exp_labels: {agent: support, severity: critical}
            exp_annotations: {summary: "A task of support kept losing its worker, and failed. The server's log has its id."}

  - name: the server itself
    interval: 1m
    input_series:
      - {series: 'up{job="checkrein"}', values: 1x20 0x10}
      - {series: 'checkrein_refused_requests_total{status="503"}', values: 0+1x20}
      - {series: 'checkrein_job_runs_total{name="judge", outcome="failed"}', values: 0+1x20}
      - {series: 'checkrein_job_runs_total{name="upkeep", outcome="failed"}', values: 0 1x19}
      - {series: 'checkrein_alert_messages{state="waiting"}', values: 1x20}
    alert_rule_test:
      - {alertname: CheckreinIsDown, eval_time: 22m}
      - alertname: CheckreinIsDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: checkrein, severity: critical}
            exp_annotations: {summary: Prometheus cannot scrape checkrein.}
      - {alertname: CheckreinIsBehind, eval_time: 5m}
      - alertname: CheckreinIsBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The server is rejecting requests: it is overloaded, or its queue or disk is full."}
      - alertname: CheckreinJobFails
        eval_time: 20m
        exp_alerts:
          - exp_labels: {name: judge, severity: warning}
            exp_annotations: {summary: "The job judge keeps failing. The server's log says why."}
      - {alertname: CheckreinAlertsDoNotArrive, eval_time: 5m}
      - alertname: CheckreinAlertsDoNotArrive
        eval_time: 20m
        exp_alerts:
          - exp_labels: {state: waiting, severity: warning}
            exp_annotations: {summary: "Deliveries to a webhook are failing. `checkrein alerts` says why."}
