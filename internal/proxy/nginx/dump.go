package nginx

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var dumpHeaderPattern = regexp.MustCompile(`(?m)^# configuration file (.+):\n`)

// splitDump splits the output of nginx -T into its files. For any other text,
// textByPath is nil.
func splitDump(text string) (textByPath map[string]string, mainPath string) {
	if !strings.Contains(text, "# configuration file ") {
		return nil, ""
	}
	headers := dumpHeaderPattern.FindAllStringSubmatchIndex(text, -1)
	if headers == nil {
		return nil, ""
	}
	for line := range strings.Lines(text[:headers[0][0]]) {
		if line = strings.TrimSpace(line); !strings.HasPrefix(line, "nginx: ") && strings.ContainsAny(line, ";{") {
			return nil, "" // a config into which part of a dump was pasted
		}
	}
	textByPath = map[string]string{}
	getPath := func(header []int) string { return filepath.Clean(text[header[2]:header[3]]) }
	end := len(text)
	for _, header := range slices.Backward(headers) {
		textByPath[getPath(header)], end = text[header[1]:end], header[0]
	}
	return textByPath, getPath(headers[0])
}
