package proxy

import (
	"fmt"
	"math/bits"
	"regexp"
	"slices"
	"strings"

	"retry-exporter/internal/proxyconf"
	"retry-exporter/parsers"
	"retry-exporter/parsers/fields"
)

// referenceSeparator is in no name of a proxy or a preset.
const referenceSeparator = ": "

// Format is a compiled log format, its provenance, and the wrapper around its lines.
type Format struct {
	parsers.Format
	Proxy *Proxy
	// Name is the preset's name, "custom" or "inferred".
	Name string
	// Text is the format in the proxy's syntax.
	Text string

	key string
	// layout is nil if lines are never rewritten.
	layout     *fields.Layout
	isDetected bool
	inferredTraits

	wrapper wrapper
	// unwrapped is the same format with no wrapper.
	unwrapped *Format
	detector  *Detector
}

// Key is equal for formats whose records are joined identically, whatever their wrappers.
func (f *Format) Key() string { return f.key }

// Reference returns the text from which [Detector.FindFormat] finds a detected format again.
func (f *Format) Reference() string {
	if f.IsInferred() {
		return f.Proxy.Name + referenceSeparator + f.Text
	}
	return f.Name
}

// IsInferred reports whether the format is neither a preset nor stated by the user.
func (f *Format) IsInferred() bool { return f.Name == inferredName }

// MayBeRefined reports whether detection from further lines could find more signals.
func (f *Format) MayBeRefined() bool {
	return f.isDetected && (f.isProvisional || !f.Signals().Has(parsers.SignalRetries))
}

// FormatFlag returns the command-line flag that selects the format, quoted for a shell.
func (f *Format) FormatFlag() string { return "--format=" + quoteShellWord(f.Text) }

// Detector returns a detector that finds only this format, in any wrapper.
func (f *Format) Detector() *Detector { return f.detector }

// Rank orders formats by their signals. The retries signal outweighs all others together.
func (f *Format) Rank() int {
	rank := bits.OnesCount32(uint32(f.Signals()))
	if f.Signals().Has(parsers.SignalRetries) {
		rank += 100
	}
	return rank
}

// IsSameLogAs reports whether f and other are two inferences of one format, from lines that showed
// different parts of it.
func (f *Format) IsSameLogAs(other *Format) bool {
	if f.layout == nil || other.layout == nil || f.layout.Style != other.layout.Style {
		return f.key == other.key
	}
	keys, otherKeys := f.layout.Keys, other.layout.Keys
	return slices.Equal(keys, otherKeys) || f.omitsEmptyValues && other.omitsEmptyValues && countShared(keys, otherKeys) == min(len(keys), len(otherKeys))
}

func (f *Format) withWrapper(w wrapper) *Format {
	wrapped := *f
	wrapped.wrapper = w
	return &wrapped
}

func quoteShellWord(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

var presetNamePattern = regexp.MustCompile(`^[\w.-]+$`)

// CompileFormat compiles a preset name or a format string. If p is nil, the proxy
// is detected from the string's syntax.
func CompileFormat(p *Proxy, format string, options parsers.Options) (*Format, error) {
	// A format is often the raw content of a file: --format="$(cat FILE)".
	format, err := proxyconf.DecodeText(strings.NewReader(format))
	if err != nil {
		return nil, fmt.Errorf("cannot decode the format: %w", err)
	}
	if name := strings.TrimSpace(format); presetNamePattern.MatchString(name) {
		for _, candidate := range listCandidates(p) {
			for _, preset := range candidate.Presets {
				if strings.EqualFold(preset.Name, name) {
					return compilePreset(candidate, preset, options)
				}
			}
		}
		return nil, fmt.Errorf("format %q has no fields and is not a preset: use one of %s", name, strings.Join(ListPresetNames(p), ", "))
	}
	if p == nil {
		matchingProxies := slices.DeleteFunc(slices.Clone(Registry), func(candidate *Proxy) bool { return !candidate.RecognizesFormat(format) })
		if i := slices.IndexFunc(matchingProxies, func(candidate *Proxy) bool { return candidate.IsRecognitionExact }); i >= 0 {
			matchingProxies = matchingProxies[i : i+1]
		}
		if len(matchingProxies) != 1 {
			return nil, fmt.Errorf("cannot detect the proxy from --format; set --proxy to one of %s, and put the format in single quotes to prevent shell expansion",
				strings.Join(ListNames(), ", "))
		}
		p = matchingProxies[0]
	}
	return compilePreset(p, parsers.Preset{Name: "custom", Format: format}, options)
}

func compilePreset(p *Proxy, preset parsers.Preset, options parsers.Options) (*Format, error) {
	compiled, err := p.Compile(preset.Format, options)
	if err != nil {
		return nil, fmt.Errorf("%s format: %w", p.Name, err)
	}
	f := &Format{Format: compiled, Proxy: p, Name: preset.Name, Text: preset.Format, layout: fields.NewLayout(compiled.Skeleton()), isDetected: options.IsDetected}
	options.IsDetected = false
	f.key = fmt.Sprint(p.Name, preset.Format, options)
	f.unwrapped, f.detector = f, &Detector{proxy: p, presets: []*Format{f}, isFixed: true}
	return f, nil
}
