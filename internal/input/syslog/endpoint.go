// Package syslog receives log lines in syslog messages on UDP, TCP and unix sockets.
package syslog

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
)

// networksByScheme maps the schemes of syslog URLs to Go's network names.
var networksByScheme = map[string]string{"udp": "udp", "tcp": "tcp", "unix": "unixgram", "unix+stream": "unix"}

// An Endpoint is a parsed LOG argument that is a syslog URL.
type Endpoint struct {
	// Log is the argument as given.
	Log string
	// Network and Address are the arguments of [net.Listen] or [net.ListenPacket].
	Network, Address string
}

// ParseEndpoint parses a LOG argument of the form SCHEME://ADDRESS.
func ParseEndpoint(log string) (Endpoint, error) {
	scheme, address, _ := strings.Cut(log, "://")
	network := networksByScheme[strings.ToLower(scheme)]
	switch network {
	case "":
		return Endpoint{}, errors.New("unknown scheme: use udp://, tcp://, unix:// or unix+stream://, or a plain path")
	case "udp", "tcp":
		_, port, _ := net.SplitHostPort(address)
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
			return Endpoint{}, fmt.Errorf("expected a host and a port from 1 to 65535, as in %s://127.0.0.1:5514", network)
		}
	default:
		if address == "" {
			return Endpoint{}, fmt.Errorf("expected the socket's path, as in %s:///run/retry-exporter/log.sock", scheme)
		}
	}
	return Endpoint{Log: log, Network: network, Address: address}, nil
}

// isSocketFile reports whether e is a unix socket with a path, not one of Linux's abstract names.
func (e Endpoint) isSocketFile() bool {
	return strings.HasPrefix(e.Network, "unix") && !strings.HasPrefix(e.Address, "@")
}
