apiVersion: v2
name: retry-exporter
description: Shows retry storms in the logs of Nginx, Envoy, Varnish and HAProxy, with alerts and dashboards.
type: application
version: 0.2.0
