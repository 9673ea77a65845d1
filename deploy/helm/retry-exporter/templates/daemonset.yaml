{{- if eq .Values.mode "daemonset" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "retry-exporter.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "retry-exporter.labels" (list . dict) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "retry-exporter.selector" . | nindent 6 }}
  updateStrategy:
    # No surge: two exporters on one node would count each line twice.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}
  template:
    metadata:
      labels: {{- include "retry-exporter.labels" (list . .Values.podLabels) | nindent 8 }}
      annotations:
        checksum/config: {{ toYaml .Values.config | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      automountServiceAccountToken: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      priorityClassName: {{ toJson .Values.priorityClassName }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      affinity: {{ toJson .Values.affinity }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- $hostPath := dig "storage" "hostPath" "" .Values.AsMap }}
      {{- if and $hostPath .Values.securityContext.runAsUser }}
      initContainers:
        # The kubelet creates a hostPath for root alone, and ignores fsGroup for it.
        - name: chown-storage
          image: {{ quote .Values.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args: [chown-storage, "{{ int64 .Values.securityContext.runAsUser }}", /var/lib/retry-exporter]
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
            seccompProfile: {type: RuntimeDefault}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: storage, mountPath: /var/lib/retry-exporter}
      {{- end }}
      containers:
        - name: retry-exporter
          image: {{ required "set image to the one that you built from the Dockerfile and pushed: none is published" .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            - run
            - --config.file=/etc/retry-exporter/config.yml
            - --storage.path=/var/lib/retry-exporter
            {{- with .Values.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: retry-metrics, containerPort: 10183}
          # The port opens once the backlog is read, which takes up to 30 s.
          startupProbe:
            httpGet: {path: /-/ready, port: retry-metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /-/ready, port: retry-metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /-/healthy, port: retry-metrics}
            # A storm makes the node slow, and is the worst time for a restart.
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/retry-exporter, readOnly: true}
            - {name: storage, mountPath: /var/lib/retry-exporter}
            {{- range $i, $path := .Values.hostPaths }}
            - {name: host-{{ $i }}, mountPath: {{ quote $path }}, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "retry-exporter.name" . }}}
        - name: storage
          {{- if $hostPath }}
          hostPath: {path: {{ printf "%s/%s_%s" $hostPath .Release.Namespace .Release.Name | quote }}, type: DirectoryOrCreate}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- range $i, $path := .Values.hostPaths }}
        - name: host-{{ $i }}
          hostPath: {path: {{ quote $path }}, type: Directory}
        {{- end }}
{{- end }}
