// Package haproxy reads haproxy.cfg, audits its retry policy, and controls a running HAProxy.
package haproxy

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"retry-exporter/internal/proxyconf"
	haproxylog "retry-exporter/parsers/haproxy"
)

// Syntax identifies haproxy.cfg. Its signature omits backend sections, since VCL has such lines too.
var Syntax = proxyconf.Syntax{
	Description: "haproxy.cfg",
	Signature:   regexp.MustCompile(`^(\s*(global|defaults)|(defaults|frontend|listen)\s+[\w.:-]+(\s+from\s+\S+)?|\s+server\s+[\w.-]+\s+[\w.-]+:\d+[^;{}]*)\s*(#.*)?$`),
	Extensions:  []string{".cfg"},
}

// directive is one line of a section.
type directive struct {
	proxyconf.Pos
	words []string
	// isNegated is true if "no" preceded words.
	isNegated bool
}

// getArgument returns words[index], or "" if d is nil or shorter.
func (d *directive) getArgument(index int) string {
	if d == nil || index >= len(d.words) {
		return ""
	}
	return d.words[index]
}

// findValue returns the word after the last occurrence of keyword, or "".
func (d *directive) findValue(keyword string) string {
	for i, word := range slices.Backward(d.words) {
		if word == keyword {
			return d.getArgument(i + 1)
		}
	}
	return ""
}

// section is a section of the config.
type section struct {
	proxyconf.Pos
	kind, name string
	// defaults is the section that this one inherits from, or nil.
	defaults *section
	// depth is the length of the chain of defaults.
	depth int
	// directivesByKey holds the section's own lines, in order. See getKey.
	directivesByKey map[string][]*directive
}

// Config is a parsed haproxy.cfg.
type Config struct {
	metadata *proxyconf.Metadata
	global   *section
	// proxies are the frontend, backend and listen sections.
	proxies []*section
}

var sectionKinds = strings.Fields(`global defaults frontend backend listen acme cache crt-store fcgi-app healthcheck http-errors log-forward
	log-profile mailers peers program resolvers ring traces userlist`)

// The keys under which several kinds of line are stored together, since their order matters.
const (
	keyLogFormat = "log-format"
	keyServer    = "server"
)

// getKey returns the keyword of a line, with its second word if that selects the setting.
func getKey(words []string) string {
	key := words[0]
	if len(words) > 1 && slices.Contains([]string{"option", "timeout", "http-request", "http-response", "acl"}, key) {
		key += " " + words[1]
	}
	switch key {
	case "option httplog", "option httpslog", "option tcplog":
		return keyLogFormat
	case "default-server", "server-template":
		return keyServer
	}
	return key
}

// configParser holds the state between lines.
type configParser struct {
	Config
	loader         *proxyconf.Loader
	current        *section
	lastDefaults   *section
	defaultsByName map[string]*section
	variables      map[string]string
	// conditionDepth is the number of open .if blocks, and skippedDepth that of the block whose
	// later branch is being skipped, or 0.
	conditionDepth, skippedDepth int
}

// Parse parses the text of haproxy.cfg.
func Parse(loader *proxyconf.Loader, text string) (*Config, error) {
	p := &configParser{loader: loader, defaultsByName: map[string]*section{}, variables: map[string]string{}}
	p.metadata, p.global = &loader.Metadata, &section{kind: "global", directivesByKey: map[string][]*directive{}}
	loader.AddSource(loader.Path, text)
	comments, pos := loader.NewCommentTracker(), proxyconf.Pos{File: loader.Path}
	for line := range strings.SplitSeq(text, "\n") {
		pos.Line++
		words, comment, err := haproxylog.SplitWords(line, p.variables)
		if err != nil {
			return nil, pos.Errorf("%w", err)
		}
		if len(words) > 0 {
			comments.MarkCodeLine(pos.Line)
			if err := p.addLine(pos, words); err != nil {
				return nil, err
			}
		}
		if comment != "" {
			comments.AddComment(pos, comment)
		}
	}
	if p.conditionDepth > 0 {
		return nil, pos.Errorf(".if has no .endif")
	}
	p.proxies = slices.DeleteFunc(p.proxies, func(s *section) bool { return s.directivesByKey["disabled"] != nil })
	return &p.Config, nil
}

func (p *configParser) addLine(pos proxyconf.Pos, words []string) error {
	valueCount := len(words)
	for _, word := range words {
		valueCount += len(word) / proxyconf.BytesPerValue
	}
	if err := p.loader.CountValues(pos, valueCount); err != nil {
		return err
	}
	d := &directive{Pos: pos, words: words}
	if words[0] == "no" && len(words) > 1 {
		d.words, d.isNegated = words[1:], true
	}
	switch keyword := words[0]; {
	case strings.HasPrefix(keyword, "."):
		return p.addCondition(d)
	case p.skippedDepth > 0:
	case slices.Contains(sectionKinds, keyword):
		return p.startSection(d)
	case p.current == nil:
		return pos.Errorf("%q is outside a section", keyword)
	default:
		if _, isSet := p.variables[d.getArgument(1)]; keyword == "setenv" || keyword == "presetenv" && !isSet {
			p.variables[d.getArgument(1)] = d.getArgument(2)
		}
		key := getKey(d.words)
		p.current.directivesByKey[key] = append(p.current.directivesByKey[key], d)
	}
	return nil
}

// addCondition follows the first branch of each .if: its condition depends on the running HAProxy.
func (p *configParser) addCondition(d *directive) error {
	switch keyword := d.words[0]; {
	case keyword == ".if":
		if p.conditionDepth++; p.skippedDepth == 0 {
			p.loader.AddUnread(d.Pos, "the condition of .if is assumed to be true, and its other branches are not read")
		}
	case keyword != ".elif" && keyword != ".else" && keyword != ".endif":
	case p.conditionDepth == 0:
		return d.Errorf("%s has no .if", keyword)
	case keyword != ".endif":
		p.skippedDepth = cmp.Or(p.skippedDepth, p.conditionDepth)
	default:
		if p.conditionDepth--; p.conditionDepth < p.skippedDepth {
			p.skippedDepth = 0
		}
	}
	return nil
}

func (p *configParser) startSection(d *directive) error {
	s := &section{Pos: d.Pos, kind: d.words[0], name: d.getArgument(1), directivesByKey: map[string][]*directive{}}
	if s.kind != "defaults" {
		s.defaults = p.lastDefaults
	}
	if name := d.findValue("from"); name != "" {
		if s.defaults = p.defaultsByName[name]; s.defaults == nil {
			p.loader.AddUnread(d.Pos, "the defaults section %q is not in this file", name)
		}
	}
	if s.defaults != nil {
		if s.depth = s.defaults.depth + 1; s.depth > proxyconf.MaxDepth {
			return d.Errorf("defaults sections are %w", proxyconf.ErrTooDeep)
		}
	}
	switch p.current = s; s.kind {
	case "global":
		p.current = p.global
	case "defaults":
		p.lastDefaults, p.defaultsByName[s.name] = s, s
	case "frontend", "backend", "listen":
		if s.name == "" {
			return d.Errorf("%s needs a name", s.kind)
		}
		p.proxies = append(p.proxies, s)
		// Each proxy evaluates the lines that it inherits.
		for defaults := s.defaults; defaults != nil; defaults = defaults.defaults {
			for _, key := range []string{"log", keyServer, keyDisableRetry, keySetRetries} {
				if err := p.loader.CountValues(d.Pos, len(defaults.directivesByKey[key])); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// listDirectives returns the lines with key, the inherited ones first.
func (s *section) listDirectives(key string) []*directive {
	if s == nil {
		return nil
	}
	return append(s.defaults.listDirectives(key), s.directivesByKey[key]...)
}

// findDirective returns the line with key that is in effect, or nil if there is none or it is negated.
func (s *section) findDirective(key string) *directive {
	for ; s != nil; s = s.defaults {
		if directives := s.directivesByKey[key]; directives != nil {
			if last := directives[len(directives)-1]; !last.isNegated {
				return last
			}
			break
		}
	}
	return nil
}

// findPos returns the position of the first of keys that is set, or else that of the section.
func (s *section) findPos(keys ...string) proxyconf.Pos {
	for _, key := range keys {
		if d := s.findDirective(key); d != nil {
			return d.Pos
		}
	}
	return s.Pos
}

func (s *section) isHTTP() bool { return s.findDirective("mode").getArgument(1) == "http" }

func (c *Config) listFrontends() []*section {
	return slices.DeleteFunc(slices.Clone(c.proxies), func(s *section) bool { return s.kind == "backend" })
}
