package parsers

import "bytes"

var rootPath = []byte("/")

// ExtractPath returns the path of a request target, without its query, and
// without the scheme and authority of an absolute one.
func ExtractPath(target []byte) []byte {
	if i := bytes.IndexByte(target, '?'); i >= 0 {
		target = target[:i]
	}
	if len(target) > 0 && target[0] != '/' {
		_, rest, _ := bytes.Cut(target, []byte("://"))
		if i := bytes.IndexByte(rest, '/'); i >= 0 {
			return rest[i:]
		} else if len(rest) > 0 {
			return rootPath
		}
	}
	return target
}
