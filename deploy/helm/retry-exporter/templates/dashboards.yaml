{{- if .Values.dashboards.enabled }}
{{- /* One ConfigMap each keeps them under the size that kubectl apply can record. */}}
{{- range $path, $json := .Files.Glob "files/dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "retry-exporter.name" $ }}-dashboard-{{ base $path | trimSuffix ".json" | trimPrefix "retry-" }}
  namespace: {{ $.Values.dashboards.namespace | default $.Release.Namespace | quote }}
  labels: {{- include "retry-exporter.labels" (list $ $.Values.dashboards.labels) | nindent 4 }}
  annotations: {{ toJson $.Values.dashboards.annotations }}
data:
  {{ base $path }}: | {{- toString $json | trim | nindent 4 }}
{{- end }}
{{- end }}
