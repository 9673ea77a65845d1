# Values for the ingress-nginx chart. Replace YOUR_IMAGE. nginx sends a second
# log to the exporter over the pod's loopback, so its own log stays as it is, no
# file grows, and a stopped exporter cannot hold it up.
controller:
  podLabels:
    retry-exporter/job: ingress-nginx
  config:
    # The nginx-retry format, with ingress-nginx's name for a Service as the pool.
    http-snippet: |
      log_format retry 'ts=$msec status=$status rt=$request_time len=$request_length server="$server_name" pool="$proxy_upstream_name" cache="$upstream_cache_status" addr="$upstream_addr" ustatus="$upstream_status" uct="$upstream_connect_time" uht="$upstream_header_time" urt="$upstream_response_time" usent="$upstream_bytes_sent" lreq="$limit_req_status" lconn="$limit_conn_status" method=$request_method attempt="$http_x_envoy_attempt_count" id="$http_x_request_id" key="$http_idempotency_key" req="$request"';
      access_log syslog:server=127.0.0.1:10184 retry if=$loggable;
  extraVolumes:
    - {name: retry-checkpoints, emptyDir: {}}
  extraInitContainers:
    - name: retry-exporter
      # A native sidecar: it starts before nginx, and stops after nginx has drained.
      restartPolicy: Always
      image: YOUR_IMAGE
      args: [run, --format=nginx-retry, "udp://127.0.0.1:10184"]
      ports:
        - {name: retry-metrics, containerPort: 10183}
      volumeMounts:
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
