#!/bin/sh
# Restarts a running service on the new binary. A first install starts nothing,
# since the config may not fit the host yet.
set -e

if [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
	systemctl try-restart retry-exporter.service || true
fi
