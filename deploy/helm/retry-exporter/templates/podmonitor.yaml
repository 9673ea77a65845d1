{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "retry-exporter.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "retry-exporter.labels" (list . .Values.podMonitor.labels) | nindent 4 }}
spec:
  {{- if eq .Values.mode "daemonset" }}
  selector:
    matchLabels: {{- include "retry-exporter.selector" . | nindent 6 }}
  {{- else }}
  namespaceSelector: {any: true}
  selector:
    matchExpressions: [{key: retry-exporter/job, operator: Exists}]
  # The rules add up one job's pods, so each workload is a job of its own.
  jobLabel: retry-exporter/job
  {{- end }}
  podMetricsEndpoints:
    - port: retry-metrics
      interval: {{ .Values.podMonitor.interval }}
      {{- $node := dict "action" "replace" "sourceLabels" (list "__meta_kubernetes_pod_node_name") "targetLabel" "node" }}
      {{- $own := eq .Values.mode "daemonset" | ternary (list $node) list }}
      relabelings: {{- concat $own .Values.podMonitor.relabelings | default list | toYaml | nindent 8 }}
{{- end }}
