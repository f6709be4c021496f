# Adds logs to collector.yaml, for a store that takes OTLP, such as Loki:
#   WF_LOGS_URL=http://loki:3100/otlp otelcol-contrib --config collector.yaml --config logs.yaml
exporters:
  otlp_http/logs:
    endpoint: ${env:WF_LOGS_URL}
    retry_on_failure:
      initial_interval: 1s
      max_elapsed_time: 0
    sending_queue:
      storage: file_storage

service:
  pipelines:
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/logs]
