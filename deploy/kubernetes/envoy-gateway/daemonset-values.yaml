# Values for the retry-exporter chart: one exporter on each node reads
# Envoy Gateway's proxies there. Their default format does not show retries: see
# docs/envoy.md#envoy-gateway.
config:
  sources:
    - proxy: envoy
      logs: ["/var/log/pods/envoy-gateway-system_*/envoy/*.log"]
