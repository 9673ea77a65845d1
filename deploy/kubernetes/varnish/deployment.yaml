# Varnish, varnishncsa and the exporter in one pod. Replace YOUR_IMAGE. The
# ConfigMap varnish holds default.vcl and varnishncsa.format.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: varnish
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: varnish}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: varnish
        retry-exporter/job: varnish
    spec:
      automountServiceAccountToken: false
      initContainers:
        - name: make-pipe
          image: &varnish varnish:7.7
          command: [sh, -c, "test -p /run/retry/log || mkfifo -m 644 /run/retry/log"]
          securityContext: &unprivileged
            runAsNonRoot: true
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: pipe, mountPath: /run/retry}
        - name: retry-exporter
          restartPolicy: Always
          image: YOUR_IMAGE
          args: [run, --format=varnish-retry, /run/retry/log]
          ports:
            - {name: retry-metrics, containerPort: 10183}
          volumeMounts:
            - {name: pipe, mountPath: /run/retry, readOnly: true}
            - {name: retry-checkpoints, mountPath: /var/lib/retry-exporter}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 256Mi}
        - name: varnishncsa
          restartPolicy: Always
          image: *varnish
          # <> keeps the pipe open while the exporter restarts. If it fills,
          # varnishncsa waits; varnishd never does.
          command:
            - sh
            - -c
            - exec varnishncsa -n /var/lib/varnish/pod -t off -b -c -f /etc/varnish/varnishncsa.format 1<>/run/retry/log
          env:
            # varnishd's process id means nothing in this container.
            - {name: VSM_NOPID, value: "1"}
          securityContext: *unprivileged
          volumeMounts:
            - {name: config, mountPath: /etc/varnish, readOnly: true}
            - {name: shared-memory, mountPath: /var/lib/varnish, readOnly: true}
            - {name: pipe, mountPath: /run/retry}
      containers:
        - name: varnish
          image: *varnish
          command: [varnishd, -F, -n, /var/lib/varnish/pod, -f, /etc/varnish/default.vcl, -a, ":8080", -s, "malloc,256m"]
          ports:
            - {name: http, containerPort: 8080}
          securityContext: *unprivileged
          volumeMounts:
            - {name: config, mountPath: /etc/varnish, readOnly: true}
            - {name: shared-memory, mountPath: /var/lib/varnish}
      volumes:
        - {name: retry-checkpoints, emptyDir: {}}
        - {name: config, configMap: {name: varnish}}
        - {name: shared-memory, emptyDir: {medium: Memory}}
        - {name: pipe, emptyDir: {medium: Memory}}
