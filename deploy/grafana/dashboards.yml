# Grafana's provisioning file for the dashboards. Put it in
# /etc/grafana/provisioning/dashboards/, and the JSON files at the path below.
apiVersion: 1
providers:
  - name: retry-exporter
    type: file
    folder: Retries
    allowUiUpdates: false
    options:
      path: /var/lib/grafana/dashboards/retry-exporter
