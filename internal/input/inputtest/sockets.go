package inputtest

import (
	"net"
	"os"
)

// FindFreeEndpoint returns a LOG argument for an unused loopback port or unix socket path.
func (f *Fixture) FindFreeEndpoint(scheme string) string {
	switch scheme {
	case "tcp":
		l, err := net.Listen("tcp", "127.0.0.1:0")
		f.RequireNoError(err)
		defer l.Close()
		return "tcp://" + l.Addr().String()
	case "udp":
		l, err := net.ListenPacket("udp", "127.0.0.1:0")
		f.RequireNoError(err)
		defer l.Close()
		return "udp://" + l.LocalAddr().String()
	}
	dir, err := os.MkdirTemp("", "") // Dir is too long for a socket path on macOS
	f.RequireNoError(err)
	f.T.Cleanup(func() { os.RemoveAll(dir) })
	return scheme + "://" + dir + "/s"
}

// DialSocket opens a connection that is closed at the end of the test.
func (f *Fixture) DialSocket(network, address string) net.Conn {
	f.T.Helper()
	conn, err := net.Dial(network, address)
	f.RequireNoError(err)
	f.T.Cleanup(func() { conn.Close() })
	return conn
}
