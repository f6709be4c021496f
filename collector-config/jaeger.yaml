# For Jaeger 2. It keeps traces on disk, and leaves the usual OTLP ports to the collector.
receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:WF_LISTEN_HOST:-127.0.0.1}:14318

exporters:
  jaeger_storage_exporter:
    trace_storage: runs

extensions:
  jaeger_storage:
    backends:
      runs:
        badger:
          ephemeral: false
          directories:
            keys: ${env:WF_DATA_DIR:-./data}/jaeger
            values: ${env:WF_DATA_DIR:-./data}/jaeger
          ttl:
            spans: 720h
  jaeger_query:
    enable_tracing: false  # Or it sends traces of its own queries to port 4317.
    storage:
      traces: runs
    ui:
      config_file: jaeger-ui.json  # Without it, a search reaches back two days.
    http:
      endpoint: ${env:WF_LISTEN_HOST:-127.0.0.1}:16686
    grpc:
      endpoint: 127.0.0.1:16685

service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
  telemetry:
    metrics:
      level: none
