# Start Prometheus with --web.enable-remote-write-receiver --enable-feature=exemplar-storage.
global:
  scrape_interval: 15s
  evaluation_interval: 10s

rule_files: [alerts.yml]

alerting:
  alertmanagers:
    - file_sd_configs:
        - files: [targets.yml]
      relabel_configs:
        - {action: keep, source_labels: [job], regex: alertmanager}

# Runs' metrics arrive by remote write. This is for the collector's own.
scrape_configs:
  - job_name: collector
    file_sd_configs:
      - files: [targets.yml]
    relabel_configs:
      - {action: keep, source_labels: [job], regex: collector}
