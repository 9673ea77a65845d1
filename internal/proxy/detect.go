package proxy

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"retry-exporter/parsers"
)

// ErrUnknownFormat is the error for a line whose format is neither a preset nor inferable.
var ErrUnknownFormat = errors.New("the line fits no preset, and its format cannot be inferred: give the log's format with --format, or the proxy's config with --proxy.config")

const (
	// maxSampleLines is the number of lines from which a format is inferred.
	maxSampleLines = 96
	// maxTieBreakLines is the number of lines used to choose among matching presets.
	maxTieBreakLines = 16
	// maxCandidates is the number of wrappers that are tried on one line.
	maxCandidates = 128
	// maxLineLength is the length above which a line is not examined.
	maxLineLength = 64 << 10
	// maxCachedFormats bounds the memory that logs in ever new formats can take.
	maxCachedFormats = 256

	inferredName = "inferred"
)

// messageTimePattern distinguishes a proxy's message from the end of some other line.
var messageTimePattern = regexp.MustCompile(`^.{0,24}\d\d:\d\d:\d\d`)

// Detector finds the format and the wrapper of a log's lines. It is safe for concurrent use.
type Detector struct {
	// proxy is nil if the logs may be those of any proxy.
	proxy   *Proxy
	options parsers.Options
	presets []*Format
	// isFixed is true if presets holds the one format that the user stated.
	isFixed bool

	mu       sync.Mutex
	formats  map[string]*Format
	decoders map[*Format]parsers.Decoder
}

// NewDetector detects the formats of p, or of every proxy if p is nil. It omits the presets that
// lack a field which options names.
func NewDetector(p *Proxy, options parsers.Options) *Detector {
	options.IsDetected = true
	d := &Detector{proxy: p, options: options}
	for _, candidate := range listCandidates(p) {
		for _, preset := range candidate.Presets {
			if format, err := compilePreset(candidate, preset, options); err == nil {
				d.presets = append(d.presets, format)
			}
		}
	}
	return d
}

// Query is a request to detect the format of a line.
type Query struct {
	// Lines holds the line, and then other lines that may be in its format.
	Lines [][]byte
	// Proxy, if set, is the only proxy to consider.
	Proxy *Proxy
	// Hints are formats that the log has had. They were inferred from more lines.
	Hints []*Format
	// Current, if set, is the format of the earlier lines. A line that has its keys and fewer valid
	// values is damaged. So is a line that has only some of its keys, unless IsRepeated is true.
	Current *Format
	// IsRepeated is true if several consecutive lines are not in the format Current.
	IsRepeated bool
}

// DetectLine returns the format of query.Lines[0]. For a proxy's own message, it returns a format
// whose decoder skips that line, and parsers.ErrSkipped.
func (d *Detector) DetectLine(query Query) (*Format, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(query.Lines[0]) > maxLineLength {
		return nil, ErrUnknownFormat
	}
	query.Lines = selectSample(query.Lines)
	var found, message *Format
	firstErr, candidateCount := ErrUnknownFormat, 0
	for c := range listLineCandidates(query.Lines[0], wrapper{}) {
		// An envelope may have parsed some fields of its line, so the line itself can show more.
		if candidateCount++; candidateCount > maxCandidates || found != nil && len(c.envelopes) == 0 {
			break
		}
		f, err := d.detectCandidate(c, &query)
		switch {
		case err == nil && (found == nil || f.Signals().Has(parsers.SignalRetries) && d.decodesMostLines(f, query.Lines)):
			if found = f; f.Signals().Has(parsers.SignalRetries) {
				return f, nil
			}
		case isSkipped(err) && message == nil:
			message = f
		case err != nil && !isSkipped(err) && errors.Is(firstErr, ErrUnknownFormat):
			firstErr = err
		}
	}
	switch {
	case found != nil:
		return found, nil
	case message != nil:
		return message, parsers.ErrSkipped
	}
	return nil, firstErr
}

// detectCandidate returns the format of c.text, in the wrapper of c.
func (d *Detector) detectCandidate(c candidate, query *Query) (*Format, error) {
	var matches []*Format
	var message *Format
	for _, f := range d.presets {
		if query.Proxy != nil && f.Proxy != query.Proxy || c.prefixWords > 0 && f.layout != nil && !f.layout.IsDistinctive() && !isDelimitedPrefix(c.prefix) {
			continue
		}
		switch err := d.decodeLine(f, c.text); {
		case err == nil && (d.isFixed || f.MatchesLine(c.text)):
			matches = append(matches, f)
		case isSkipped(err) && message == nil && (c.isEmpty() || messageTimePattern.Match(c.text)):
			message = f
		}
	}
	f, err := d.chooseFormat(c, matches, query)
	if errors.Is(err, ErrUnknownFormat) && message != nil {
		f, err = message, parsers.ErrSkipped
	}
	if f == nil || c.isEmpty() {
		return f, err
	}
	return d.cacheFormat(fmt.Sprint(f.key, f.inferredTraits, c.wrapper), func() *Format { return f.withWrapper(c.wrapper) }), err
}

// chooseFormat returns one of the presets in matches, a hint or an inferred format.
func (d *Detector) chooseFormat(c candidate, matches []*Format, query *Query) (*Format, error) {
	switch {
	case d.isFixed && len(matches) > 0:
		return matches[0], nil
	case d.isFixed:
		return nil, ErrUnknownFormat
	}
	sample := &lazySample{candidate: c, lines: query.Lines}
	var preset *Format
	if len(matches) > 0 {
		var err error
		if preset, err = choosePreset(matches, sample.listTexts()); err != nil || !d.hasDoubtfulLine(preset, sample.listTexts()) {
			return preset, err
		}
	}
	for _, hint := range query.Hints {
		isUsable := hint.IsInferred() && !hint.MayBeRefined() && (query.Proxy == nil || hint.Proxy == query.Proxy)
		if preset == nil && isUsable && d.decodeLine(hint.unwrapped, c.text) == nil {
			return hint.unwrapped, nil
		}
	}
	inferred, err := d.inferFormat(sample.listSplitLines(d.listProxies(query)), query)
	if preset != nil && (errors.Is(err, ErrUnknownFormat) || err == nil && inferred.Rank() <= preset.Rank()) {
		return preset, nil
	}
	return inferred, err
}

// choosePreset uses lines to choose among the presets that match lines[0].
func choosePreset(matches []*Format, lines [][]byte) (*Format, error) {
	for _, line := range lines[1:min(len(lines), maxTieBreakLines)] {
		if len(matches) == 1 {
			break
		}
		if remaining := slices.DeleteFunc(slices.Clone(matches), func(f *Format) bool { return !f.MatchesLine(line) }); len(remaining) > 0 {
			matches = remaining
		}
	}
	preferredProxy := slices.MaxFunc(matches, func(a, b *Format) int { return a.Proxy.Priority - b.Proxy.Priority }).Proxy
	matches = slices.DeleteFunc(matches, func(format *Format) bool { return format.Proxy != preferredProxy })
	for _, format := range matches[1:] {
		if format.Signals() != matches[0].Signals() {
			return nil, fmt.Errorf("the line fits the presets %s and %s, which have different signals: choose one with --format", matches[0].Name, format.Name)
		}
	}
	return matches[0], nil
}

// hasDoubtfulLine reports whether preset shows no retries, and can decode one of lines whose values
// do not confirm it.
func (d *Detector) hasDoubtfulLine(preset *Format, lines [][]byte) bool {
	return preset.MayBeRefined() && slices.ContainsFunc(lines, func(line []byte) bool { return d.decodeLine(preset, line) == nil && !preset.MatchesLine(line) })
}

func (d *Detector) decodesMostLines(f *Format, lines [][]byte) bool {
	decodedCount := 0
	for _, line := range lines {
		if d.decodeLine(f, line) == nil {
			decodedCount++
		}
	}
	return decodedCount*2 > len(lines)
}

// decodeLine returns the error of decoding line, which it does not modify.
func (d *Detector) decodeLine(f *Format, line []byte) error {
	if d.decoders[f] == nil {
		if d.decoders == nil || len(d.decoders) == maxCachedFormats {
			d.decoders = map[*Format]parsers.Decoder{}
		}
		d.decoders[f] = f.NewDecoder()
	}
	return d.decoders[f].Decode(bytes.Clone(line), &parsers.Record{})
}

func (d *Detector) listProxies(query *Query) []*Proxy {
	if query.Proxy != nil {
		return []*Proxy{query.Proxy}
	}
	return listCandidates(d.proxy)
}

// cacheFormat returns the result of the first call of create for key, unless that is nil.
func (d *Detector) cacheFormat(key string, create func() *Format) *Format {
	if d.formats[key] == nil {
		if d.formats == nil || len(d.formats) == maxCachedFormats {
			d.formats = map[string]*Format{}
		}
		d.formats[key] = create()
	}
	return d.formats[key]
}

// compileText returns the preset of p with that text, or else an inferred format.
func (d *Detector) compileText(p *Proxy, text string, traits inferredTraits) (f *Format, err error) {
	if i := slices.IndexFunc(d.presets, func(f *Format) bool { return f.Proxy == p && f.Text == text }); i >= 0 && !traits.omitsEmptyValues {
		return d.presets[i], nil
	}
	f = d.cacheFormat(fmt.Sprint(p.Name, text, traits), func() *Format {
		if f, err = compilePreset(p, parsers.Preset{Name: inferredName, Format: text}, d.options); err == nil {
			f.inferredTraits = traits
		}
		return f
	})
	return f, err
}

// FindFormat returns the format with that [Format.Reference], with the detector's options and no
// wrapper. It returns nil if the detector cannot have detected that format.
func (d *Detector) FindFormat(reference string) *Format {
	d.mu.Lock()
	defer d.mu.Unlock()
	name, text, isInferred := strings.Cut(reference, referenceSeparator)
	if i := slices.IndexFunc(d.presets, func(f *Format) bool { return f.Name == name }); i >= 0 && !isInferred {
		return d.presets[i]
	}
	p, _ := FindByName(name) // An unknown name yields nil.
	if p == nil || !isInferred || d.proxy != nil && p != d.proxy {
		return nil
	}
	f, _ := d.compileText(p, text, inferredTraits{isProvisional: true}) // The options may now name a field that text lacks.
	return f
}

func isSkipped(err error) bool { return errors.Is(err, parsers.ErrSkipped) }
