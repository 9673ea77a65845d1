package syslog

import (
	"strings"
	"testing"
)

func TestDroppedDatagramsAreCounted(t *testing.T) {
	f := newFixture(t)
	log := f.FindFreeEndpoint("udp")
	f.startListener(log)
	conn := f.dialEndpoint(log)
	msg := nginxHeader + strings.Repeat("x", 60_000)
	sent := 4 * receiveBufferSize / len(msg)
	f.PauseSink()
	for range sent {
		f.WriteText(conn, msg)
	}
	f.ResumeSink()
	f.WaitUntil("each is delivered or counted", func() bool { return len(f.ReceivedLines())+int(f.GetStats().Errors) == sent })
	if f.GetStats().Errors == 0 {
		t.Error("the buffer never filled")
	}
}
