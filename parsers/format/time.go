package format

import (
	"regexp"
	"strings"
	"time"
	"unsafe"

	"github.com/itchyny/timefmt-go"
)

// MaxYear keeps a timestamp plus any duration within int64 Unix nanoseconds.
const MaxYear = 2200

// variableLength is the length of text that differs between timestamps.
const variableLength = -1

var fractionDirective = regexp.MustCompile(`%([1-9]?)f`)

// TimeFormat is a compiled timestamp format.
type TimeFormat struct {
	// Layout is the [Part.Layout] of the timestamps, or empty if their length varies.
	Layout string
	// Parsable is true if the timestamps hold a full date and time, to the second.
	Parsable bool
	// FractionDigits is the number of digits of the fractional second, or 0.
	FractionDigits int

	// secondsPattern is the pattern without the fraction. strptime has no
	// fixed-width fraction, so the fraction is parsed separately.
	secondsPattern string
	location       *time.Location
	// prefixLength and suffixLength are the byte counts before and after the
	// fraction, or variableLength.
	prefixLength, suffixLength int
}

// CompileTime compiles a strftime pattern in which %1f to %9f are a fractional
// second of that many digits, and %f is %9f. A timestamp without a zone is
// interpreted in location.
func CompileTime(pattern string, location *time.Location) TimeFormat {
	f := TimeFormat{location: location}
	prefix, suffix := pattern, ""
	if match := fractionDirective.FindStringSubmatchIndex(pattern); match != nil {
		if f.FractionDigits = 9; match[3] > match[2] {
			f.FractionDigits = int(pattern[match[2]] - '0')
		}
		prefix, suffix = pattern[:match[0]], pattern[match[1]:]
	}
	f.secondsPattern = prefix + suffix
	f.inferLayout(prefix, suffix)
	return f
}

// inferLayout formats sample times that cover every month, weekday and digit
// count, and derives the lengths, Layout and Parsable from them.
func (f *TimeFormat) inferLayout(prefixPattern, suffixPattern string) {
	var layout []byte
	roundTrips := true
	for i := range 12 {
		sample := time.Date(2030+i, time.Month(i+1), 1+i*2, i*2, i*5, i*5, 0, time.UTC)
		prefix, suffix := timefmt.Format(sample, prefixPattern), timefmt.Format(sample, suffixPattern)
		text := prefix + strings.Repeat("0", f.FractionDigits) + suffix
		if i == 0 {
			layout, f.prefixLength, f.suffixLength = []byte(text), len(prefix), len(suffix)
		}
		if len(prefix) != f.prefixLength || f.hasZoneName(prefixPattern) {
			f.prefixLength = variableLength
		}
		if len(suffix) != f.suffixLength || f.hasZoneName(suffixPattern) {
			f.suffixLength = variableLength
		}
		layout = mergeLayout(layout, text)
		parsed, err := timefmt.Parse(prefix+suffix, f.secondsPattern)
		roundTrips = roundTrips && err == nil && parsed.Equal(sample)
	}
	f.Parsable = roundTrips && (f.prefixLength != variableLength || f.suffixLength != variableLength)
	if !f.hasZoneName(f.secondsPattern) {
		f.Layout = string(layout)
	}
}

// hasZoneName reports whether pattern prints a zone name of unknown length.
func (f *TimeFormat) hasZoneName(pattern string) bool {
	return f.location != time.UTC && strings.Contains(pattern, "%Z")
}

// mergeLayout generalizes layout so that it also matches text. It returns nil if
// their lengths differ.
func mergeLayout(layout []byte, text string) []byte {
	if len(layout) != len(text) {
		return nil
	}
	for i, c := range []byte(text) {
		switch {
		case c-'0' <= 9 && layout[i]-'0' <= 9:
			layout[i] = '0'
		case c != layout[i] || c == '+': // A zone offset has either sign.
			layout[i] = '?'
		}
	}
	return layout
}

// TimeParser parses the timestamps of one format, for one goroutine. It caches
// the latest second, which most lines repeat.
type TimeParser struct {
	format TimeFormat
	// cachedText is the latest timestamp without its fraction, and cachedTime
	// its value in Unix nanoseconds.
	cachedText []byte
	cachedTime int64
}

// NewParser returns a parser with an empty cache.
func (f *TimeFormat) NewParser() TimeParser { return TimeParser{format: *f} }

// Parse returns text as Unix nanoseconds. ok is false if text does not match the
// format, or is outside the years 1970 to 2200.
func (p *TimeParser) Parse(text []byte) (unixNano int64, ok bool) {
	digits := p.format.FractionDigits
	if digits == 0 {
		if len(text) > 0 && string(text) == string(p.cachedText) {
			return p.cachedTime, true
		}
		return p.parseSeconds(text, nil)
	}
	start := len(text) - p.format.suffixLength - digits
	if p.format.suffixLength == variableLength {
		start = p.format.prefixLength
	}
	end := start + digits
	if start <= 0 || end > len(text) {
		return 0, false
	}
	fraction, fractionEnd := scanDigits(text[:end], start)
	if fractionEnd != end {
		return 0, false
	}
	fraction *= fractionScales[digits]
	prefix, suffix, cached := text[:start], text[end:], p.cachedText
	if len(cached) == len(text)-digits && string(prefix) == string(cached[:start]) && string(suffix) == string(cached[start:]) {
		return p.cachedTime + fraction, true
	}
	unixNano, ok = p.parseSeconds(prefix, suffix)
	return unixNano + fraction, ok
}

// parseSeconds parses the concatenation of prefix and suffix, and caches it.
func (p *TimeParser) parseSeconds(prefix, suffix []byte) (unixNano int64, ok bool) {
	p.cachedText = append(append(p.cachedText[:0], prefix...), suffix...)
	// The string does not outlive this call, and a copy would allocate.
	text := unsafe.String(unsafe.SliceData(p.cachedText), len(p.cachedText))
	parsed, err := timefmt.ParseInLocation(text, p.format.secondsPattern, p.format.location)
	if err != nil || parsed.Unix() < 0 || parsed.Year() > MaxYear {
		p.cachedText = p.cachedText[:0]
		return 0, false
	}
	p.cachedTime = parsed.UnixNano()
	return p.cachedTime, true
}
