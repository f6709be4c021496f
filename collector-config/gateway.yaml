# Makes collector.yaml a gateway for a whole site, with TLS and tokens:
#   otelcol-contrib --config collector.yaml --config gateway.yaml
receivers:
  otlp:
    protocols:
      grpc: &guarded
        tls:
          cert_file: ${env:WF_GATEWAY_DIR}/cert.pem
          key_file: ${env:WF_GATEWAY_DIR}/key.pem
          reload_interval: 1h
        auth:
          authenticator: bearertokenauth
      http: *guarded

extensions:
  bearertokenauth:
    filename: ${env:WF_GATEWAY_DIR}/tokens

service:
  extensions: [file_storage, bearertokenauth]
