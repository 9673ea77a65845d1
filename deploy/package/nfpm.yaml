# Read by `make package`, from the repository's root.
name: retry-exporter
arch: ${PACKAGE_ARCH}
version: ${PACKAGE_VERSION}
version_schema: none
maintainer: ${PACKAGE_MAINTAINER}
section: net
description: |-
  Prometheus exporter for retry storms in proxy logs
  Follows the logs of Nginx, Envoy, Varnish and HAProxy, and exports the retry ratio
  and related signals. Alert rules, dashboards and runbooks are included.
umask: 0o022
rpm:
  buildhost: localhost
scripts:
  postinstall: deploy/package/scripts/postinstall.sh
  preremove: deploy/package/scripts/preremove.sh

contents:
  - {src: "${PACKAGE_STAGE}/${PACKAGE_ARCH}/retry-exporter", dst: /usr/bin/retry-exporter, expand: true, file_info: {mode: 0o755}}
  - {src: deploy/package/retry-exporter.service, dst: /usr/lib/systemd/system/retry-exporter.service, file_info: &plain {mode: 0o644}}
  - {dst: /etc/retry-exporter, type: dir}
  - {src: deploy/package/config.yml, dst: /etc/retry-exporter/config.yml, type: config|noreplace, file_info: *plain}
  - {src: deploy/package/retry-exporter.default, dst: /etc/default/retry-exporter, type: config|noreplace, file_info: *plain}

  - {src: "${PACKAGE_STAGE}/completion.bash", dst: /usr/share/bash-completion/completions/retry-exporter, expand: true, file_info: *plain}
  - {src: "${PACKAGE_STAGE}/completion.zsh", dst: /usr/share/zsh/vendor-completions/_retry-exporter, expand: true, file_info: *plain, packager: deb}
  - {src: "${PACKAGE_STAGE}/completion.zsh", dst: /usr/share/zsh/site-functions/_retry-exporter, expand: true, file_info: *plain, packager: rpm}

  # rpm removes only the folders that a package names.
  - {dst: /usr/share/retry-exporter, type: dir}
  - {dst: /usr/share/retry-exporter/rules, type: dir}
  - {src: rules/*.rules.yml, dst: /usr/share/retry-exporter/rules/, file_info: *plain}
  - {dst: /usr/share/retry-exporter/dashboards, type: dir}
  - {src: dashboards/*.json, dst: /usr/share/retry-exporter/dashboards/, file_info: *plain}
  - {dst: /usr/share/retry-exporter/runbooks, type: dir}
  - {src: runbooks/*.md, dst: /usr/share/retry-exporter/runbooks/, file_info: *plain}
  - {dst: /usr/share/retry-exporter/nginx, type: dir}
  - {src: deploy/package/retry-log.conf, dst: /usr/share/retry-exporter/nginx/retry-log.conf, file_info: *plain}
  - {dst: /usr/share/retry-exporter/varnish, type: dir}
  - {src: deploy/varnish/varnishncsa.format, dst: /usr/share/retry-exporter/varnish/varnishncsa.format, file_info: *plain}
  - {src: deploy/varnish/vinylncsa.format, dst: /usr/share/retry-exporter/varnish/vinylncsa.format, file_info: *plain}
  - {dst: /usr/share/doc/retry-exporter, type: dir}
  - {src: docs/*.md, dst: /usr/share/doc/retry-exporter/, file_info: *plain}
