route:
  receiver: webhook
  # A thousand shards that fail alike make one message.
  group_by: [alertname, wf_run_id]
  group_wait: 5s
  group_interval: 2m
  repeat_interval: 12h

receivers:
  - name: webhook
    webhook_configs:
      # Put your own address here, or use email_configs or slack_configs instead.
      - url: http://127.0.0.1:9095/alerts
        send_resolved: true
        max_alerts: 50

inhibit_rules:
  # Without a collector, every run is silent.
  - source_matchers: [alertname="WorkflowCollectorDown"]
    target_matchers: [alertname="WorkflowRunSilent"]
