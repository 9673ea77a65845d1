# Values for the retry-exporter chart: one exporter on each node reads every
# Istio sidecar and gateway there. It detects the format of each.
config:
  sources:
    - proxy: envoy
      logs: ["/var/log/pods/*/istio-proxy/*.log"]
podLabels:
  sidecar.istio.io/inject: "false"
