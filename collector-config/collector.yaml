# For the stock otelcol-contrib. docs/reference/backends.md lists the WF_ variables.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:WF_LISTEN_HOST:-127.0.0.1}:4317
      http:
        endpoint: ${env:WF_LISTEN_HOST:-127.0.0.1}:4318

processors:
  # Over the limit the collector refuses data, and otel-wf sends it again later.
  memory_limiter:
    check_interval: 1s
    limit_mib: 1024
    spike_limit_mib: 256

exporters:
  otlp_http/traces:
    # Jaeger. For Tempo, give its OTLP/HTTP address instead.
    endpoint: ${env:WF_TRACES_URL:-http://127.0.0.1:14318}
    retry_on_failure:
      initial_interval: 1s
      max_elapsed_time: 0
    sending_queue:
      storage: file_storage
      sizer: items
      queue_size: 2000000
      # Batches are made after the disk. A batch processor would acknowledge spans that are only in memory.
      batch:
        flush_timeout: 1s
        min_size: 500
        max_size: 1000

  prometheus_remote_write:
    http:
      endpoint: ${env:WF_METRICS_URL:-http://127.0.0.1:9090/api/v1/write}
    translation_strategy: UnderscoreEscapingWithSuffixes  # The names that dashboards and alerts use.
    disable_scope_info: true
    max_batch_request_parallelism: 1  # Keeps samples in order.
    retry_on_failure:
      initial_interval: 1s
      max_interval: 10s
      max_elapsed_time: 1h  # Prometheus refuses older samples anyway.
    # In memory: each snapshot holds the whole totals. Do not turn on `wal`: in 0.165 it never gives up
    # on a write that Prometheus refused, and no run's metrics get past it.
    remote_write_queue:
      queue_size: 1000

extensions:
  file_storage:
    directory: ${env:WF_DATA_DIR:-./data}/traces
    create_directory: true
    fsync: true
    compaction:
      directory: ${env:WF_DATA_DIR:-./data}/traces
      on_rebound: true

service:
  extensions: [file_storage]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/traces]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [prometheus_remote_write]
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:WF_STATS_HOST:-127.0.0.1}
                port: 8888
