- targets: ["alertmanager:9093"]
  labels: {job: alertmanager}
- targets: ["collector:8888"]
  labels: {job: collector}
