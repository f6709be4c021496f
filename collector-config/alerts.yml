# docs/reference/backends.md says what to do about each alert. alerts.test.yml tests them.
groups:
  - name: otel-wf-failures
    rules:
      # A failure is news for 15 minutes from when it first got through. One sample is enough.
      - record: wf:failure:news
        expr: max_over_time(wf_failure_latest_seconds[15m]) > time() - 15 * 60

      # A task that failed because its command did is told of once, as the command.
      - record: wf:task_failure:news
        expr: |
          wf:failure:news{wf_span_type="task"}
          unless on (wf_run_id, wf_step_name, wf_failure_program, error_type)
          last_over_time(wf_failure_latest_seconds{wf_span_type="subprocess"}[1h])

      - alert: WorkflowSubprocessFailed
        expr: wf:failure:news{wf_span_type="subprocess"}
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.wf_failure_program }} failed ({{ $labels.error_type }})
            in step {{ $labels.wf_step_name }} of {{ $labels.wf_workflow_name }}
          # The one place that names the trace viewer.
          trace: &trace http://localhost:16686/trace/{{ $labels.wf_trace_id }}
          why: &why otel-wf why {{ $labels.wf_run_id }}
          replay: &replay "{{ $labels.wf_incident_replay }}"

      - alert: WorkflowHiddenCrash
        expr: wf:failure:news{wf_span_type="hidden"}
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.wf_failure_program }} failed ({{ $labels.error_type }}) in step {{ $labels.wf_step_name }}
            of {{ $labels.wf_workflow_name }}, and its task went on with what it had written
          trace: *trace
          why: *why
          replay: *replay

      - alert: WorkflowJobOutOfMemory
        expr: wf:failure:news{wf_span_type="task", error_type="out_of_memory"}
        labels: {severity: warning}
        annotations:
          summary: Step {{ $labels.wf_step_name }} of {{ $labels.wf_workflow_name }} ran out of memory
          trace: *trace
          why: *why

      - alert: WorkflowJobLost
        expr: wf:failure:news{wf_span_type="task", error_type="node_lost"} or wf:task_failure:news{error_type="killed"}
        labels: {severity: warning}
        annotations:
          summary: >-
            A job of step {{ $labels.wf_step_name }} of {{ $labels.wf_workflow_name }}
            was lost ({{ $labels.error_type }})
          trace: *trace
          why: *why

      - alert: WorkflowJobNeverStarted
        expr: wf:task_failure:news{error_type=~"worker_not_started|log_dir_missing|submit_rejected"}
        labels: {severity: critical}
        annotations:
          summary: >-
            A job of step {{ $labels.wf_step_name }} of {{ $labels.wf_workflow_name }}
            never started ({{ $labels.error_type }})
          trace: *trace
          why: *why

      - alert: WorkflowTaskFailed
        expr: |
          wf:task_failure:news{
            error_type!~"out_of_memory|node_lost|killed|worker_not_started|log_dir_missing|submit_rejected"
          }
        labels: {severity: warning}
        annotations:
          summary: >-
            Step {{ $labels.wf_step_name }} of {{ $labels.wf_workflow_name }} failed ({{ $labels.error_type }})
          trace: *trace
          why: *why
          replay: *replay

      - alert: WorkflowRunFailed
        expr: wf:failure:news{wf_span_type="run"}
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.wf_workflow_name }} has failed ({{ $labels.error_type }})"
          trace: *trace
          why: *why

  - name: otel-wf-progress
    rules:
      - alert: WorkflowMemoryNearRequest
        expr: max_over_time(wf_task_memory_utilization_ratio[15m]) > 0.9
        labels: {severity: info}
        annotations:
          summary: >-
            Step {{ $labels.wf_step_name }} of {{ $labels.wf_workflow_name }}
            reached {{ $value | humanizePercentage }} of its memory request
          advise: otel-wf advise {{ $labels.wf_run_id }}

      - alert: WorkflowLongQueueWait
        expr: wf_job_queue_wait_seconds > 4 * 3600
        labels: {severity: info}
        annotations:
          summary: >-
            A job of step {{ $labels.wf_step_name }} of {{ $labels.wf_workflow_name }}
            has been queued for {{ $value | humanizeDuration }}
          status: &status otel-wf status {{ $labels.wf_run_id }}

      - alert: WorkflowTaskIdle
        expr: wf_task_idle > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            Step {{ $labels.wf_step_name }} of {{ $labels.wf_workflow_name }} has tasks that do nothing: {{ $value }}
          status: *status

      - alert: WorkflowStraggler
        expr: wf_task_stragglers > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: >-
            Step {{ $labels.wf_step_name }} of {{ $labels.wf_workflow_name }} has tasks that run far longer than its others: {{ $value }}
          status: *status

      - alert: WorkflowRunSilent
        expr: |
          time() - last_over_time(wf_run_heartbeat_seconds[6h]) > 10 * 60
          and ignoring (wf_status) last_over_time(wf_run_status{wf_status="running"}[6h]) == 1
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.wf_workflow_name }} has not ended, and has sent nothing for {{ $value | humanizeDuration }}
          status: *status

  - name: otel-wf-telemetry
    rules:
      - record: wf:telemetry_lost:sum
        expr: last_over_time(wf_telemetry_dropped[15m]) + last_over_time(wf_telemetry_errors[15m])

      # Not increase(), which would miss a run whose first sample is above 0.
      - alert: WorkflowTelemetryDropped
        expr: wf:telemetry_lost:sum > (wf:telemetry_lost:sum offset 15m or 0 * wf:telemetry_lost:sum)
        labels: {severity: warning}
        annotations:
          summary: Spans of {{ $labels.wf_workflow_name }} were rejected for good, or otel-wf failed to record something
          status: *status

      # The collector has no such series until its first failure.
      - record: wf:collector_dropped:sum
        expr: |
          sum by (job, instance) ({job="collector", __name__=~"otelcol_exporter_send_failed_.+"})
          or 0 * (up{job="collector"} == 1)

      - alert: WorkflowCollectorDropping
        expr: increase(wf:collector_dropped:sum[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The collector at {{ $labels.instance }} has dropped data that a back end refused

      - alert: WorkflowCollectorBacklog
        expr: otelcol_exporter_queue_size{job="collector"} > 100
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The collector at {{ $labels.instance }} cannot pass data on to {{ $labels.exporter }}

      - alert: WorkflowCollectorDown
        expr: up{job="collector"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The collector at {{ $labels.instance }} does not answer
