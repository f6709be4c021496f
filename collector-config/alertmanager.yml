route:
  receiver: webhook  # Or slack.
  # A thousand shards that fail alike make one message.
  group_by: [alertname, wf_run_id]
  group_wait: 5s
  group_interval: 2m
  repeat_interval: 12h

receivers:
  - name: webhook
    webhook_configs:
      # Put your own address here. Under Compose too, 127.0.0.1 means the host.
      - url: http://127.0.0.1:9095/alerts
        send_resolved: true
        max_alerts: 50

  - name: slack
    slack_configs:
      # Put your incoming webhook's address here.
      - api_url: http://127.0.0.1:9095/slack
        send_resolved: true
        title: "{{ .Status }}: {{ .GroupLabels.alertname }} {{ .GroupLabels.wf_run_id }}"
        title_link: "{{ (index .Alerts 0).Annotations.trace }}"
        # Slack reads &, < and > as markup, and names are the user's text.
        text: |
          {{- range $number, $alert := .Alerts }}{{ if lt $number 10 }}
          {{- range .Annotations.SortedPairs }}{{ if .Value }}
          {{ .Name }}: {{ .Value | reReplaceAll "&" "&amp;" | reReplaceAll "<" "&lt;" | reReplaceAll ">" "&gt;" }}
          {{- end }}{{ end }}
          {{ end }}{{ end }}
        mrkdwn_in: [fallback]

inhibit_rules:
  # Without a collector, every run is silent.
  - source_matchers: [alertname="WorkflowCollectorDown"]
    target_matchers: [alertname="WorkflowRunSilent"]
