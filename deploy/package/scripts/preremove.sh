#!/bin/sh
# Stops the service when the package is removed, and not when it is upgraded.
# dpkg says "remove"; rpm gives the number of versions that will be left.
set -e

case "$1" in
remove | 0) ;;
*) exit 0 ;;
esac

if [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; then
	systemctl disable --now retry-exporter.service || true
fi
