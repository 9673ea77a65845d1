# After a change here or in the proxy's config: systemctl reload retry-exporter
# Every key is described in /usr/share/doc/retry-exporter/configuration.md.

# Labels for every metric.
#labels:
#  pop: ams

sources:
  # Finds nginx's logs, their formats and its pools. The stock format does not
  # show retries: copy /usr/share/retry-exporter/nginx/retry-log.conf to
  # /etc/nginx/conf.d/. On a host without nginx, remove this source.
  - proxy: nginx
    proxy_config: /etc/nginx/nginx.conf

  # For Vinyl Cache too, whose log is /var/log/vinyl-cache/retry.log.
  #- proxy: varnish
  #  logs: [/var/log/varnish/retry.log]

  #- proxy: envoy
  #  logs: [/var/log/envoy/access.log]

  #- proxy: haproxy
  #  proxy_config: /etc/haproxy/haproxy.cfg
