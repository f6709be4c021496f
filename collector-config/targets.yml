# Where Prometheus finds the others. Compose puts compose/targets.yml in this file's place.
- targets: ["127.0.0.1:9093"]
  labels: {job: alertmanager}
- targets: ["127.0.0.1:8888"]
  labels: {job: collector}
