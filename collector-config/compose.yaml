# docker compose -f collector-config/compose.yaml up -d
name: otel-wf

x-server: &server
  restart: unless-stopped
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

services:
  # A new volume belongs to root, and the collector and Jaeger run as user 10001.
  volume-owner:
    image: prom/prometheus:v3.5.0
    user: "0"
    entrypoint: [chown, "10001:10001", /collector, /jaeger]
    network_mode: none
    volumes: ["collector:/collector", "jaeger:/jaeger"]

  # Made once. `docker compose exec grafana cat /secrets/password` shows it.
  grafana-password:
    image: prom/prometheus:v3.5.0
    user: "0"
    entrypoint:
      - sh
      - -ec
      - |
        umask 077
        test -s password || od -An -N16 -tx1 /dev/urandom | tr -d ' \n' > password
        chown 472 password
    working_dir: /secrets
    network_mode: none
    volumes: ["secrets:/secrets"]

  collector:
    <<: *server
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: [--config=/etc/otel-wf/collector.yaml]
    environment:
      WF_LISTEN_HOST: 0.0.0.0
      WF_STATS_HOST: 0.0.0.0
      WF_DATA_DIR: /data
      WF_TRACES_URL: ${WF_TRACES_URL:-http://jaeger:14318}
      WF_METRICS_URL: http://prometheus:9090/api/v1/write
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    volumes: ["./collector.yaml:/etc/otel-wf/collector.yaml:ro,z", "collector:/data"]
    depends_on: &owned
      volume-owner: {condition: service_completed_successfully}

  jaeger:
    <<: *server
    image: jaegertracing/jaeger:2.12.0
    command: [--config=/etc/otel-wf/jaeger.yaml]
    environment:
      WF_LISTEN_HOST: 0.0.0.0
      WF_DATA_DIR: /data
    ports: ["127.0.0.1:16686:16686"]
    working_dir: /etc/otel-wf
    volumes:
      - ./jaeger.yaml:/etc/otel-wf/jaeger.yaml:ro,z
      - ./jaeger-ui.json:/etc/otel-wf/jaeger-ui.json:ro,z
      - jaeger:/data
    depends_on: *owned

  prometheus:
    <<: *server
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/otel-wf/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
      - --web.enable-remote-write-receiver
      - --enable-feature=exemplar-storage
    volumes:
      - ./prometheus.yml:/etc/otel-wf/prometheus.yml:ro,z
      - ./alerts.yml:/etc/otel-wf/alerts.yml:ro,z
      - ./compose/targets.yml:/etc/otel-wf/targets.yml:ro,z
      - prometheus:/prometheus

  alertmanager:
    <<: *server
    image: prom/alertmanager:v0.28.1
    # In a container, 127.0.0.1 would be the container itself.
    entrypoint:
      - sh
      - -ec
      - |
        sed 's#//127.0.0.1:#//host.docker.internal:#' "$$0" > on-the-host.yml
        exec alertmanager --config.file=on-the-host.yml "$$@"
    command: [/etc/otel-wf/alertmanager.yml, --storage.path=., --cluster.listen-address=]
    working_dir: /alertmanager
    extra_hosts: ["host.docker.internal:host-gateway"]
    volumes: ["./alertmanager.yml:/etc/otel-wf/alertmanager.yml:ro,z", "alertmanager:/alertmanager"]

  grafana:
    <<: *server
    image: grafana/grafana:12.2.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/password
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/otel-wf/dashboards/runs.json
      WF_DASHBOARDS_DIR: /etc/otel-wf/dashboards
      WF_PROMETHEUS_URL: http://prometheus:9090
      WF_JAEGER_URL: http://jaeger:16686
      WF_ALERTMANAGER_URL: http://alertmanager:9093
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ../grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro,z
      - ../grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro,z
      - ../grafana/dashboards:/etc/otel-wf/dashboards:ro,z
      - grafana:/var/lib/grafana
      - secrets:/secrets:ro
    depends_on:
      grafana-password: {condition: service_completed_successfully}

volumes:
  collector:
  jaeger:
  prometheus:
  alertmanager:
  grafana:
  secrets:
