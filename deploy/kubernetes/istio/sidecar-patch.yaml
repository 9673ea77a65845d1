# A patch for one Deployment in the mesh. Replace YOUR_IMAGE and YOUR_WORKLOAD.
# Envoy cannot log to syslog or rotate a file, so the exporter reads the log
# that the kubelet keeps and rotates. It sees this pod's folder alone.
spec:
  template:
    metadata:
      labels:
        retry-exporter/job: YOUR_WORKLOAD
      annotations:
        # Scrapes bypass Envoy, so they need no mTLS and are not counted.
        traffic.sidecar.istio.io/excludeInboundPorts: "10183"
    spec:
      initContainers:
        - name: retry-exporter
          restartPolicy: Always
          image: YOUR_IMAGE
          args: [run, --proxy=envoy, "/var/log/pod/istio-proxy/*.log"]
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
          ports:
            - {name: retry-metrics, containerPort: 10183}
          volumeMounts:
            - {name: retry-checkpoints, mountPath: /var/lib/retry-exporter}
            - name: pod-logs
              mountPath: /var/log/pod
              subPathExpr: $(POD_NAMESPACE)_$(POD_NAME)_$(POD_UID)
              readOnly: true
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 0  # Container logs belong to root:root, with mode 0640.
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 256Mi}
      volumes:
        - {name: retry-checkpoints, emptyDir: {}}
        - name: pod-logs
          hostPath: {path: /var/log/pods, type: Directory}
