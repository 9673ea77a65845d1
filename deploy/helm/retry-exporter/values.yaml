# daemonset: one exporter on each node reads the proxies' container logs.
# sidecar: the exporters run in the proxies' own pods (see deploy/kubernetes),
# and this chart adds only the PodMonitor, the rules and the dashboards.
mode: daemonset

# The image that you built and pushed, with its tag or digest. No image is published.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The exporter's config file. A change rolls the pods.
config:
  sources:
    - proxy: nginx
      format: ingress-nginx
      logs: ["/var/log/pods/*ingress-nginx-controller-*/controller/*.log"]

# Further flags, such as --log.format=json.
extraArgs: []

# Folders of the node, mounted read-only at the same paths. Where the runtime is
# Docker, add /var/lib/docker/containers, to which the logs are links.
hostPaths: [/var/log/pods]

storage:
  # The directory of the node under which each release keeps its checkpoints, so that they outlive
  # a pod. An init container, root with CAP_CHOWN alone, gives it to the exporter's user. With "",
  # checkpoints are in an emptyDir, and survive only a restart of the container.
  hostPath: /var/lib/retry-exporter

# Container logs belong to root:root, with mode 0640, so group 0 reads them.
# Added capabilities would not help: a container's non-root user gets none.
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 0
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}

# No CPU limit: it would throttle the exporter just when a storm fills the logs.
resources:
  requests: {cpu: 20m, memory: 64Mi}
  limits: {memory: 256Mi}

# Proxies often run on tainted nodes, and a node without an exporter cannot page.
tolerations: [{operator: Exists}]
nodeSelector: {kubernetes.io/os: linux}
affinity: {}
priorityClassName: ""
podLabels: {}
podAnnotations: {}

# Where people can open the runbooks and Grafana, for the links in alerts.
# Every exporter serves the runbooks at /runbooks.
runbookURL: http://localhost:10183/runbooks
grafanaURL: http://localhost:3000

podMonitor:
  enabled: true
  # Labels for your Prometheus's podMonitorSelector.
  labels: {}
  # The storm alert looks at 15 s, so a longer interval pages later.
  interval: 5s
  relabelings: []

prometheusRule:
  # The rules cover every exporter: enable them in one release only.
  enabled: true
  # Labels for your Prometheus's ruleSelector.
  labels: {}
  # The output of `retry-exporter rules`, given with --set-file, in place of the default rules.
  rules: ""

dashboards:
  enabled: true
  # What Grafana's dashboard sidecar looks for, and where. The default namespace is the release's.
  labels: {grafana_dashboard: "1"}
  annotations: {}
  namespace: ""
