package format

import "bytes"

// StripPort returns the IP address in address, which may have a port:
// 192.0.2.1:80, [2001:db8::1]:80, or either without the port. Any other text is
// returned unchanged.
func StripPort(address []byte) []byte {
	if len(address) > 0 && address[0] == '[' {
		if end := bytes.IndexByte(address, ']'); end > 0 {
			return address[1:end]
		}
		return address
	}
	// In an IPv6 address without brackets, the first colon is never the only one.
	colon := bytes.IndexByte(address, ':')
	if colon < 0 {
		return address
	}
	if _, end := scanDigits(address, colon+1); end == len(address) && end > colon+1 {
		return address[:colon]
	}
	return address
}

// ParseFirstAddress returns the first address of an X-Forwarded-For value, without
// its port.
func ParseFirstAddress(list []byte) []byte {
	first, _, _ := bytes.Cut(list, []byte(","))
	return StripPort(bytes.TrimSpace(first))
}

// ParseLastAddress returns the last address of an X-Forwarded-For value, without its
// port.
func ParseLastAddress(list []byte) []byte {
	return StripPort(bytes.TrimSpace(list[bytes.LastIndexByte(list, ',')+1:]))
}

// hasFileNamePrefix reports whether the first word of a line starts with a file name or
// a line number and a colon, as grep prints them. A port, a time, an IPv6 address, a
// socket's address and a regular expression have colons of their own.
func hasFileNamePrefix(word []byte) bool {
	name, rest, hasColon := bytes.Cut(word, []byte(":"))
	if !hasColon || len(name) == 0 || name[0] == '[' || name[0] == '~' || string(name) == "unix" {
		return false
	}
	if _, portEnd := scanDigits(rest, 0); portEnd == len(rest) {
		return false
	}
	if _, numberEnd := scanDigits(name, 0); numberEnd == len(name) {
		return bytes.IndexByte(rest, ':') < 0
	}
	return bytes.ContainsAny(name, "./_") || len(name) > len("2001") && !bytes.Contains(name, []byte("T"))
}
