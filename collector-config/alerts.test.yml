# promtool test rules alerts.test.yml
# The clock starts at 0 and there is one sample a minute, so a failure at 1200 happened at 20m.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: one sample of one failed command fires once, and resolves
    interval: 1m
    input_series:
      - series: &crash wf_failure_latest_seconds{wf_span_type="subprocess", wf_run_id="r", wf_workflow_name="exome", wf_step_name="align", wf_failure_program="bwa", error_type="crash", wf_trace_id="ab12", wf_incident_replay="otel-wf replay i1"}
        values: _x20 1200
      - series: wf_failure_latest_seconds{wf_span_type="task", wf_run_id="r", wf_workflow_name="exome", wf_step_name="align", wf_failure_program="bwa", error_type="crash", wf_trace_id="ab12"}
        values: _x22 1320
    alert_rule_test:
      - {eval_time: 19m, alertname: WorkflowSubprocessFailed}
      - eval_time: 20m
        alertname: WorkflowSubprocessFailed
        exp_alerts: &crashed
          - exp_labels: {severity: warning, wf_span_type: subprocess, wf_run_id: r, wf_workflow_name: exome, wf_step_name: align, wf_failure_program: bwa, error_type: crash, wf_trace_id: ab12, wf_incident_replay: otel-wf replay i1}
            exp_annotations:
              summary: bwa failed (crash) in step align of exome
              trace: &trace http://localhost:16686/trace/ab12
              why: &why otel-wf why r
              replay: otel-wf replay i1
      - {eval_time: 34m, alertname: WorkflowSubprocessFailed, exp_alerts: *crashed}
      - {eval_time: 36m, alertname: WorkflowSubprocessFailed}
      - {eval_time: 23m, alertname: WorkflowTaskFailed}
      - {eval_time: 36m, alertname: WorkflowTaskFailed}

  - name: it resolves while the run goes on, and fires again for the next failure
    interval: 1m
    input_series:
      - {series: *crash, values: _x20 1200x29 3000x10}
      - {series: &heartbeat 'wf_run_heartbeat_seconds{wf_run_id="r", wf_workflow_name="exome"}', values: 0+60x60}
      - {series: &running 'wf_run_status{wf_run_id="r", wf_workflow_name="exome", wf_status="running"}', values: 1x60}
    alert_rule_test:
      - {eval_time: 36m, alertname: WorkflowSubprocessFailed}
      - {eval_time: 50m, alertname: WorkflowSubprocessFailed, exp_alerts: *crashed}
      - {eval_time: 60m, alertname: WorkflowRunSilent}

  - name: a failure that was long over when it was sent fires nothing
    interval: 1m
    input_series:
      - {series: *crash, values: _x70 1200}
    promql_expr_test:
      - {eval_time: 70m, expr: ALERTS}

  - name: a second send, which gives the failure's own time, does not end its alert early
    interval: 1m
    input_series:
      - {series: *crash, values: _x70 4200 1200}
    alert_rule_test:
      - {eval_time: 80m, alertname: WorkflowSubprocessFailed, exp_alerts: *crashed}

  - name: a crash that its command's status hid
    interval: 1m
    input_series:
      - {series: 'wf_failure_latest_seconds{wf_span_type="hidden", wf_run_id="r", wf_workflow_name="exome", wf_step_name="align", wf_failure_program="bwa", wf_trace_id="ab12", error_type="crash"}', values: "0"}
    alert_rule_test:
      - {eval_time: 1m, alertname: WorkflowSubprocessFailed}
      - eval_time: 1m
        alertname: WorkflowHiddenCrash
        exp_alerts:
          - exp_labels: {severity: critical, wf_span_type: hidden, wf_run_id: r, wf_workflow_name: exome, wf_step_name: align, wf_failure_program: bwa, wf_trace_id: ab12, error_type: crash}
            exp_annotations: {summary: "bwa failed (crash) in step align of exome, and its task went on with what it had written", trace: *trace, why: *why, replay: ""}

  - name: a failed run
    interval: 1m
    input_series:
      - {series: 'wf_failure_latest_seconds{wf_span_type="run", wf_run_id="r", wf_workflow_name="exome", wf_trace_id="ab12", error_type="workflow_error"}', values: "0"}
    alert_rule_test:
      - eval_time: 1m
        alertname: WorkflowRunFailed
        exp_alerts:
          - exp_labels: {severity: critical, wf_span_type: run, wf_run_id: r, wf_workflow_name: exome, wf_trace_id: ab12, error_type: workflow_error}
            exp_annotations: {summary: exome has failed (workflow_error), trace: *trace, why: *why}

  - name: each cause of a failed task has one alert
    interval: 1m
    input_series:
      - {series: 'wf_failure_latest_seconds{wf_span_type="task", wf_run_id="r", wf_workflow_name="exome", wf_step_name="align", wf_trace_id="ab12", error_type="out_of_memory"}', values: "0"}
      - {series: 'wf_failure_latest_seconds{wf_span_type="task", wf_run_id="r", wf_workflow_name="exome", wf_step_name="align", wf_trace_id="ab12", error_type="node_lost"}', values: "0"}
      - {series: 'wf_failure_latest_seconds{wf_span_type="task", wf_run_id="r", wf_workflow_name="exome", wf_step_name="align", wf_trace_id="ab12", error_type="log_dir_missing"}', values: "0"}
      - {series: 'wf_failure_latest_seconds{wf_span_type="task", wf_run_id="r", wf_workflow_name="exome", wf_step_name="align", wf_trace_id="ab12", error_type="exception"}', values: "0"}
    alert_rule_test:
      - eval_time: 1m
        alertname: WorkflowJobOutOfMemory
        exp_alerts:
          - exp_labels:
              <<: &task {severity: warning, wf_span_type: task, wf_run_id: r, wf_workflow_name: exome, wf_step_name: align, wf_trace_id: ab12}
              error_type: out_of_memory
            exp_annotations: {summary: Step align of exome ran out of memory, trace: *trace, why: *why}
      - eval_time: 1m
        alertname: WorkflowJobLost
        exp_alerts:
          - exp_labels: {<<: *task, error_type: node_lost}
            exp_annotations: {summary: A job of step align of exome was lost (node_lost), trace: *trace, why: *why}
      - eval_time: 1m
        alertname: WorkflowJobNeverStarted
        exp_alerts:
          - exp_labels: {severity: critical, wf_span_type: task, wf_run_id: r, wf_workflow_name: exome, wf_step_name: align, wf_trace_id: ab12, error_type: log_dir_missing}
            exp_annotations: {summary: A job of step align of exome never started (log_dir_missing), trace: *trace, why: *why}
      - eval_time: 1m
        alertname: WorkflowTaskFailed
        exp_alerts:
          - exp_labels: {<<: *task, error_type: exception}
            exp_annotations: {summary: Step align of exome failed (exception), trace: *trace, why: *why, replay: ""}
    promql_expr_test:
      - {eval_time: 16m, expr: ALERTS}

  - name: memory near the request
    interval: 1m
    input_series:
      - {series: 'wf_task_memory_utilization_ratio{wf_run_id="r", wf_workflow_name="exome", wf_step_name="align"}', values: 0.5 0.89 0.95 0x20}
    alert_rule_test:
      - {eval_time: 1m, alertname: WorkflowMemoryNearRequest}
      - eval_time: 3m
        alertname: WorkflowMemoryNearRequest
        exp_alerts:
          - exp_labels: &step {severity: info, wf_run_id: r, wf_workflow_name: exome, wf_step_name: align}
            exp_annotations: {summary: Step align of exome reached 95% of its memory request, advise: otel-wf advise r}
      - {eval_time: 18m, alertname: WorkflowMemoryNearRequest}

  - name: a long wait in the queue
    interval: 1m
    input_series:
      - {series: 'wf_job_queue_wait_seconds{wf_run_id="r", wf_workflow_name="exome", wf_step_name="align"}', values: 14400 14460 0}
    alert_rule_test:
      - {eval_time: 0m, alertname: WorkflowLongQueueWait}
      - eval_time: 1m
        alertname: WorkflowLongQueueWait
        exp_alerts:
          - exp_labels: *step
            exp_annotations: {summary: A job of step align of exome has been queued for 4h 1m 0s, status: &status otel-wf status r}
      - {eval_time: 2m, alertname: WorkflowLongQueueWait}

  - name: a run that stops without ending is silent, and one that ended is not
    interval: 1m
    input_series:
      - {series: *heartbeat, values: 0+60x5}
      - {series: *running, values: 1x5}
      - {series: 'wf_run_heartbeat_seconds{wf_run_id="ended"}', values: 0+60x5}
      - {series: 'wf_run_status{wf_run_id="ended", wf_status="running"}', values: 1x4 0}
    alert_rule_test:
      - {eval_time: 14m, alertname: WorkflowRunSilent}
      - eval_time: 16m
        alertname: WorkflowRunSilent
        exp_alerts:
          - exp_labels: {severity: critical, wf_run_id: r, wf_workflow_name: exome}
            exp_annotations: {summary: "exome has not ended, and has sent nothing for 11m 0s", status: *status}
      - {eval_time: 6h6m, alertname: WorkflowRunSilent}

  - name: dropped telemetry fires from the first sample, and resolves when no more is dropped
    interval: 1m
    input_series:
      - {series: 'wf_telemetry_dropped{wf_run_id="r", wf_workflow_name="exome"}', values: 3x40}
      - {series: 'wf_telemetry_errors{wf_run_id="r", wf_workflow_name="exome"}', values: 0x29 1x10}
    alert_rule_test:
      - eval_time: 0m
        alertname: WorkflowTelemetryDropped
        exp_alerts: &dropped
          - exp_labels: {severity: warning, wf_run_id: r, wf_workflow_name: exome}
            exp_annotations: {summary: "Spans of exome were rejected for good, or otel-wf failed to record something", status: *status}
      - {eval_time: 16m, alertname: WorkflowTelemetryDropped}
      - {eval_time: 30m, alertname: WorkflowTelemetryDropped, exp_alerts: *dropped}

  - name: the collector drops data, falls behind and stops
    interval: 1m
    input_series:
      - {series: 'up{job="collector", instance="c"}', values: 1x49 0x10}
      - {series: 'otelcol_exporter_send_failed_spans{job="collector", instance="c", exporter="traces"}', values: _x5 7x44}
      - {series: 'otelcol_exporter_queue_size{job="collector", instance="c", exporter="traces"}', values: 0 20000x39 0}
    alert_rule_test:
      - {eval_time: 4m, alertname: WorkflowCollectorDropping}
      - eval_time: 5m
        alertname: WorkflowCollectorDropping
        exp_alerts:
          - exp_labels: {severity: warning, job: collector, instance: c}
            exp_annotations: {summary: The collector at c has dropped data that a back end refused}
      - {eval_time: 21m, alertname: WorkflowCollectorDropping}
      - {eval_time: 30m, alertname: WorkflowCollectorBacklog}
      - eval_time: 31m
        alertname: WorkflowCollectorBacklog
        exp_alerts:
          - exp_labels: {severity: warning, job: collector, instance: c, exporter: traces}
            exp_annotations: {summary: The collector at c cannot pass data on to traces}
      - {eval_time: 42m, alertname: WorkflowCollectorBacklog}
      - {eval_time: 54m, alertname: WorkflowCollectorDown}
      - eval_time: 55m
        alertname: WorkflowCollectorDown
        exp_alerts:
          - exp_labels: {severity: critical, job: collector, instance: c}
            exp_annotations: {summary: The collector at c does not answer}

  - name: an idle task fires at once, and a straggler when it lasts
    interval: 1m
    input_series:
      - {series: 'wf_task_idle{wf_run_id="r", wf_workflow_name="exome", wf_step_name="align"}', values: 0x4 2x4 0x30}
      - {series: 'wf_task_stragglers{wf_run_id="r", wf_workflow_name="exome", wf_step_name="align"}', values: 0x4 1x30}
    alert_rule_test:
      - {eval_time: 4m, alertname: WorkflowTaskIdle}
      - eval_time: 5m
        alertname: WorkflowTaskIdle
        exp_alerts:
          - exp_labels: {severity: warning, wf_run_id: r, wf_workflow_name: exome, wf_step_name: align}
            exp_annotations: {summary: "Step align of exome has tasks that do nothing: 2", status: otel-wf status r}
      - {eval_time: 11m, alertname: WorkflowTaskIdle}
      - {eval_time: 19m, alertname: WorkflowStraggler}
      - eval_time: 20m
        alertname: WorkflowStraggler
        exp_alerts:
          - exp_labels: {severity: info, wf_run_id: r, wf_workflow_name: exome, wf_step_name: align}
            exp_annotations:
              summary: "Step align of exome has tasks that run far longer than its others: 1"
              status: otel-wf status r
