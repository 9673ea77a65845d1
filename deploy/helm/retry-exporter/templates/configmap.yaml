{{- if eq .Values.mode "daemonset" }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "retry-exporter.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "retry-exporter.labels" (list . dict) | nindent 4 }}
data:
  config.yml: | {{- toYaml .Values.config | nindent 4 }}
{{- end }}
