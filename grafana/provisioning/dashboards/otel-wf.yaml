apiVersion: 1
providers:
  - name: otel-wf
    folder: Workflows
    type: file
    options:
      path: $WF_DASHBOARDS_DIR
