# Values for the retry-exporter chart: one exporter on each node reads
# Contour's proxies there. Their default format does not show retries: see
# docs/envoy.md#contour.
config:
  sources:
    - proxy: envoy
      logs: ["/var/log/pods/projectcontour_*/envoy/*.log"]
