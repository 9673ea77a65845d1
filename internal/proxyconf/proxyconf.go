// Package proxyconf holds what the proxies' config readers share: loading files
// and includes within limits, source positions, and selecting the logs to read.
package proxyconf

import (
	"cmp"
	"fmt"
	"regexp"
	"time"
)

// Syntax identifies one proxy's config files.
type Syntax struct {
	// Description names the file type in error messages, such as "nginx.conf".
	Description string
	// Signature matches a line that is specific to this syntax.
	Signature *regexp.Regexp
	// Extensions are lower case, with the dot. They apply if no Signature matches.
	Extensions []string
}

// Metadata is the part of a loaded config that does not depend on its syntax.
type Metadata struct {
	// Path is the main file.
	Path     string
	Comments []Comment
	// Unread lists the parts that the proxy loads and the Loader could not, such
	// as a missing include.
	Unread []Warning
}

// Pos is a position in a config. Line is 1-based.
type Pos struct {
	File string
	Line int
}

func (p Pos) String() string { return fmt.Sprintf("%s:%d", p.File, p.Line) }

// Compare orders positions by File, then Line.
func (p Pos) Compare(other Pos) int {
	return cmp.Or(cmp.Compare(p.File, other.File), cmp.Compare(p.Line, other.Line))
}

// Warnf returns a warning at p.
func (p Pos) Warnf(format string, args ...any) Warning {
	return Warning{File: p.File, Line: p.Line, Message: fmt.Sprintf(format, args...)}
}

// Errorf returns an error that is prefixed with p.
func (p Pos) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", p, fmt.Errorf(format, args...))
}

// Warning is a diagnostic for one line of a config.
type Warning struct {
	File    string `json:"file"`
	Line    int    `json:"line"`
	Message string `json:"message"`
}

const day = 24 * time.Hour

// TimeUnits maps the duration suffixes of config files to their lengths. A number
// with no suffix is in seconds.
var TimeUnits = map[string]time.Duration{
	"ms": time.Millisecond, "": time.Second, "s": time.Second, "m": time.Minute, "h": time.Hour,
	"d": day, "w": 7 * day, "M": 30 * day, "y": 365 * day,
}

// ConvertSeconds returns seconds as a duration. It is capped at one year, so that
// sums and small multiples of the result cannot overflow.
func ConvertSeconds(seconds float64) time.Duration {
	return time.Duration(min(seconds, TimeUnits["y"].Seconds())*float64(time.Second) + 0.5)
}
