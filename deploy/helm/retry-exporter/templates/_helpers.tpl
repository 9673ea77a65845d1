{{- define "retry-exporter.name" -}}
{{ contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) }}
{{- end }}

{{- define "retry-exporter.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes a list of the root context and further labels. */}}
{{- define "retry-exporter.labels" -}}
{{ $root := first . -}}
{{ $own := include "retry-exporter.selector" $root | fromYaml -}}
{{ merge $own (last . | default dict) (dict "app.kubernetes.io/managed-by" $root.Release.Service) | toYaml }}
{{- end }}

{{/*
A DaemonSet also runs on nodes that have no proxy pod, and proxy pods move. Such
a node has no log and no read error, while another node of its job has a log.
*/}}
{{- define "retry-exporter.nodeWithoutProxy" -}}
(
  retry_exporter_open_inputs{node!=""} == 0
  and increase(retry_exporter_input_errors_total[5m]) == 0
  and on (job, pop, source) retry_exporter_open_inputs > 0
)
{{- end }}
