package syslog

import (
	"bytes"
	"net/netip"
	"strings"

	"github.com/leodido/go-syslog/v4"
	"github.com/leodido/go-syslog/v4/auto"
	"github.com/leodido/go-syslog/v4/rfc3164"
	"github.com/leodido/go-syslog/v4/rfc5424"

	"retry-exporter/internal/input/delivery"
	"retry-exporter/internal/input/lines"
)

// utf8Marker is the prefix of MSG-UTF8 in the grammar of RFC 5424.
const utf8Marker = "\uFEFF"

// A messageParser extracts the text from RFC 3164 and RFC 5424 messages.
type messageParser struct {
	dispatcher *delivery.Dispatcher
	log        string
	machine    syslog.Machine
	// cachedHeader is the header of the last parsed message. Nginx sends the same header for a whole
	// second, and go-syslog allocates on each parse.
	cachedHeader []byte
}

func newMessageParser(dispatcher *delivery.Dispatcher, log string) *messageParser {
	lenient := auto.WithRFC3164Options(rfc3164.WithRFC3339(), rfc3164.WithSecondFractions(), rfc3164.WithLenientDay())
	return &messageParser{dispatcher: dispatcher, log: log, machine: auto.NewMachine(lenient)}
}

// appendLine appends the text of msg to block, as a line. The two may share
// memory if block ends at or before the start of msg.
func (p *messageParser) appendLine(block, msg []byte) []byte {
	msg = bytes.TrimRight(msg, "\r\n\x00")
	if len(msg) == 0 {
		return block
	}
	text, ok := p.extractText(msg)
	if !ok {
		p.dispatcher.Drops.Incomplete.Add(1)
		p.dispatcher.LogWarning("Dropped a message that is not syslog of RFC 3164 or RFC 5424", "log", p.log)
		return block
	}
	// Relays keep the space that followed the tag of the original message.
	text = bytes.TrimPrefix(bytes.TrimPrefix(text, []byte(" ")), []byte(utf8Marker))
	if len(text) > lines.MaxLength {
		p.dispatcher.Drops.TooLong.Add(1)
		return block
	}
	if len(text) == 0 {
		return block
	}
	return append(append(block, text...), '\n')
}

func (p *messageParser) extractText(msg []byte) (_ []byte, ok bool) {
	if len(p.cachedHeader) > 0 && bytes.HasPrefix(msg, p.cachedHeader) {
		return msg[len(p.cachedHeader):], true
	}
	parsed, err := p.machine.Parse(msg)
	if err != nil {
		// RFC 3164 forbids control characters, but they are valid in a log line.
		if parsed, err = p.machine.Parse(maskControlCharacters(msg)); err != nil {
			return nil, false
		}
	}
	var text *string
	var headerEnd string
	switch m := parsed.(type) {
	case *rfc3164.SyslogMessage:
		text, headerEnd = m.Message, ": "
	case *rfc5424.SyslogMessage:
		text = m.Message
	}
	if text == nil {
		return nil, true
	}
	header := msg[:len(msg)-len(*text)]
	if !bytes.HasSuffix(header, []byte(headerEnd)) {
		// Without a tag, the end of the header depends on the text, so the header cannot be cached.
		return trimTag(msg[len(header):]), true
	}
	if len(header) <= maxHeaderSize {
		p.cachedHeader = append(p.cachedHeader[:0], header...)
	}
	return msg[len(header):], true
}

// trimTag removes the header remnants that go-syslog leaves in the text: a tag after an IPv6 host,
// and the tag of an empty message.
func trimTag(text []byte) []byte {
	header, rest, tagged := bytes.Cut(text, []byte(": "))
	host, tag, hasSpace := strings.Cut(string(header), " ")
	addr, _ := netip.ParseAddr(host)
	if tagged && (addr.Is6() && !strings.Contains(tag, " ") || !hasSpace && len(rest) == 0) {
		return rest
	}
	return text
}

// maskControlCharacters returns a copy of msg with each control character replaced by '?'.
func maskControlCharacters(msg []byte) []byte {
	msg = bytes.Clone(msg)
	for i, b := range msg {
		if b < ' ' || b == 0x7f {
			msg[i] = '?'
		}
	}
	return msg
}
