package proxyconf

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits on a config with its includes.
const (
	MaxBytes    = 32 << 20
	MaxValues   = 4_000_000 // words, tokens or YAML nodes
	MaxDepth    = 100
	maxIncludes = 200_000
	// BytesPerValue is the length of text that counts as one more value each time an include or an
	// alias repeats it.
	BytesPerValue = 32
	// Includes and aliases may expand a config to baseValues, plus valuesPerSourceByte for each
	// byte of its distinct files.
	baseValues          = 250_000
	valuesPerSourceByte = 16
)

// The errors for exceeded limits.
var (
	errTooLarge      = fmt.Errorf("the config is over %d MiB with its includes", MaxBytes>>20)
	ErrTooManyValues = fmt.Errorf("the config has over %d words with its includes and aliases", MaxValues)
	ErrTooDeep       = fmt.Errorf("nested more than %d deep", MaxDepth)
)

// Loader reads the files of one config, and enforces the limits across them.
type Loader struct {
	Metadata
	bundle                              *fileBundle
	globCache                           map[string][]string
	sourcePaths                         map[string]bool
	sourceByteCount                     int
	includeStack                        []string
	byteCount, includeCount, valueCount int
}

// fileBundle is a set of in-memory files that replaces the file system.
type fileBundle struct {
	textByPath  map[string]string
	sortedPaths []string
}

// NewLoader returns a loader for the config whose main file is path.
func NewLoader(path string) *Loader {
	return &Loader{Path: path, globCache: map[string][]string{}, sourcePaths: map[string]bool{}}
}

// UseBundle makes the loader read from textByPath, and no longer from disk. It
// resets the byte count, which includes the file that contained the bundle.
func (l *Loader) UseBundle(textByPath map[string]string) {
	l.bundle, l.byteCount = &fileBundle{textByPath, slices.Sorted(maps.Keys(textByPath))}, 0
}

// HasBundle reports whether UseBundle was called.
func (l *Loader) HasBundle() bool { return l.bundle != nil }

// AddSource raises the limit of CountValues for the text of path, the first time that it is parsed.
func (l *Loader) AddSource(path, text string) {
	if !l.sourcePaths[path] {
		l.sourcePaths[path] = true
		l.sourceByteCount += len(text)
	}
}

// CountValues adds count to the total, and fails at pos if that exceeds MaxValues or is out of
// proportion to the size of the files.
func (l *Loader) CountValues(pos Pos, count int) error {
	if l.valueCount += count; l.valueCount > MaxValues {
		return pos.Errorf("%w", ErrTooManyValues)
	}
	if limit := baseValues + valuesPerSourceByte*l.sourceByteCount; l.valueCount > limit {
		return pos.Errorf("includes or aliases expand %d bytes of config to over %d words", l.sourceByteCount, limit)
	}
	return nil
}

func (l *Loader) countBytes(path string, count int) error {
	if l.byteCount += count; l.byteCount > MaxBytes {
		return fmt.Errorf("%s: %w", path, errTooLarge)
	}
	return nil
}

// DecodeText reads source to its end. A BOM selects the encoding and is removed.
// Without one, the bytes are unchanged.
func DecodeText(source io.Reader) (string, error) {
	data, err := io.ReadAll(transform.NewReader(source, unicode.BOMOverride(transform.Nop)))
	return string(data), err
}

// ReadFile returns the decoded text of path, with LF line endings.
func (l *Loader) ReadFile(path string) (string, error) {
	if l.HasBundle() {
		text, ok := l.bundle.textByPath[path]
		if !ok {
			return "", &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
		}
		return text, l.countBytes(path, len(text))
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	// UTF-16 has a 2-byte BOM and at most 2 bytes for each decoded byte, so a file
	// that this limit truncates always exceeds MaxBytes.
	text, err := DecodeText(io.LimitReader(file, int64(2*(MaxBytes-l.byteCount)+4)))
	if err != nil {
		return "", err
	}
	if err := l.countBytes(path, len(text)); err != nil {
		return "", err
	}
	if strings.Contains(text, "\x00") {
		return "", fmt.Errorf("%s is not a text file", path)
	}
	if strings.Contains(text, "\r") && !strings.Contains(text, "\n") { // the first comment would extend to EOF
		return "", fmt.Errorf("%s has CR line endings: save it with LF or CRLF", path)
	}
	return strings.ReplaceAll(text, "\r\n", "\n"), nil
}

// IncludeFile passes the text of path, which is included at pos, to parse.
func (l *Loader) IncludeFile(pos Pos, path string, parse func(text string) error) error {
	return l.EnterInclude(pos, path, func() error { return l.ReadInclude(pos, path, parse) })
}

// EnterInclude calls process with path on the include stack. It fails at pos on
// a cycle or an exceeded limit.
func (l *Loader) EnterInclude(pos Pos, path string, process func() error) error {
	switch l.includeCount++; {
	case slices.Contains(l.includeStack, path) || path == filepath.Clean(l.Path):
		return pos.Errorf("%s includes itself", path)
	case len(l.includeStack) >= MaxDepth:
		return pos.Errorf("includes are %w", ErrTooDeep)
	case l.includeCount > maxIncludes:
		return pos.Errorf("the config has over %d includes", maxIncludes)
	}
	l.includeStack = append(l.includeStack, path)
	defer func() { l.includeStack = l.includeStack[:len(l.includeStack)-1] }()
	return process()
}

// ReadInclude passes the text of path to parse. A file that cannot be opened is
// added to Unread: a sidecar often mounts only part of the proxy's file system.
func (l *Loader) ReadInclude(pos Pos, path string, parse func(text string) error) error {
	text, err := l.ReadFile(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		l.AddUnread(pos, "cannot read %s: %v", path, pathErr.Err)
		return nil
	} else if err != nil {
		return pos.Errorf("%w", err)
	}
	return parse(text)
}

// AddUnread records that the part of the config at pos was not loaded.
func (l *Loader) AddUnread(pos Pos, format string, args ...any) {
	l.Unread = append(l.Unread, pos.Warnf(format, args...))
}
