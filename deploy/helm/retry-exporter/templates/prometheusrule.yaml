{{- if .Values.prometheusRule.enabled }}
{{- /* The rules hold Prometheus's own templates, so they must never pass through tpl. */}}
{{- $file := .Values.prometheusRule.rules | default (.Files.Get "files/rules.yml")
  | replace "runbook_url: http://localhost:10183/runbooks/" (printf "runbook_url: %s/" (trimSuffix "/" .Values.runbookURL))
  | replace "dashboard_url: http://localhost:3000/" (printf "dashboard_url: %s/" (trimSuffix "/" .Values.grafanaURL))
  | fromYaml }}
{{- range $file.groups }}
{{- range .rules }}
{{- if eq (.alert | default "") "RetryExporterSourceSilent" }}
{{- $_ := set . "expr" (printf "(\n%s\n)\nunless %s" .expr (include "retry-exporter.nodeWithoutProxy" $)) }}
{{- end }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "retry-exporter.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "retry-exporter.labels" (list . .Values.prometheusRule.labels) | nindent 4 }}
spec:
  groups: {{- required "prometheusRule.rules, or else the link files/rules.yml, must be a rule file as `retry-exporter rules` writes it" $file.groups | toYaml | nindent 4 }}
{{- end }}
