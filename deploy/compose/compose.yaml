# A trial stack: nginx before two flaky origins, the exporter, Prometheus and
# Grafana. Nothing asks for a password, so every port is on loopback.
name: retry-exporter

services:
  nginx:
    image: nginx:1.28-alpine
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      - ./nginx.conf:/etc/nginx/nginx.conf:ro
      - ../package/retry-log.conf:/etc/nginx/retry-log.conf:ro
      - logs:/var/log/nginx

  exporter:
    build: ../..
    command: [run, --proxy.config=/etc/nginx/nginx.conf]
    depends_on: [nginx]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ports: ["127.0.0.1:10183:10183"]
    volumes:
      - ./nginx.conf:/etc/nginx/nginx.conf:ro
      - ../package/retry-log.conf:/etc/nginx/retry-log.conf:ro
      - logs:/var/log/nginx:ro
      - checkpoints:/var/lib/retry-exporter

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../../rules/retry-exporter.rules.yml:/etc/prometheus/retry-exporter.rules.yml:ro

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/retry-exporter/retry-incident.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ../grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/retry-exporter.yml:ro
      - ../../dashboards:/var/lib/grafana/dashboards/retry-exporter:ro

volumes:
  checkpoints:
  logs:
