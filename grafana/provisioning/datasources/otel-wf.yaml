apiVersion: 1
datasources:
  - name: Prometheus
    uid: otel-wf-prometheus
    type: prometheus
    access: proxy
    url: $WF_PROMETHEUS_URL
    isDefault: true
    jsonData:
      timeInterval: 15s
      exemplarTraceIdDestinations:
        - {name: trace_id, datasourceUid: otel-wf-jaeger}
  - name: Jaeger
    uid: otel-wf-jaeger
    type: jaeger
    access: proxy
    url: $WF_JAEGER_URL
  - name: Alertmanager
    uid: otel-wf-alertmanager
    type: alertmanager
    access: proxy
    url: $WF_ALERTMANAGER_URL
    jsonData:
      implementation: prometheus
