// Package varnish parses VCL and audits its retry policy.
package varnish

import (
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"retry-exporter/internal/proxyconf"
)

// Syntax identifies VCL.
var Syntax = proxyconf.Syntax{
	Description: "VCL",
	Signature:   regexp.MustCompile(`(^|\*/)\s*(vcl\s+\d\.\d\s*;|sub\s+vcl_\w+\s*(\{|$)|backend\s+[\w-]+\s*\{)`),
	Extensions:  []string{".vcl"},
}

// Config is a Varnish configuration.
type Config struct {
	// Backends excludes those that are declared as none.
	Backends []Backend
	// Subs holds each subroutine by name. Definitions with one name are concatenated, as in Varnish.
	Subs map[string]*Statement
	// DefaultBackend is the backend named default, or else the first that is declared.
	DefaultBackend string
	// HasDefaultProbe is true if a default probe applies to the backends that have none.
	HasDefaultProbe bool

	statements []*Statement
	// unusedNames holds the names in "unused" declarations.
	unusedNames map[string]bool
}

// DiscoverLogs finds none: varnishncsa's command line defines the logs, and VCL does not.
func (*Config) DiscoverLogs(proxyconf.RankFunc) proxyconf.Discovery { return proxyconf.Discovery{} }

// Statements yields every statement of every subroutine, in the order written.
func (v *Config) Statements() iter.Seq[*Statement] { return slices.Values(v.statements) }

func (v *Config) indexStatements(body []*Statement) {
	for _, s := range body {
		v.statements = append(v.statements, s)
		v.indexStatements(s.Body)
		v.indexStatements(s.Else)
	}
}

// Backend is a backend declaration.
type Backend struct {
	proxyconf.Pos
	Name string
	// Fields holds the values of .host, .probe and so on, without the dot.
	Fields map[string]Expr
}

// Statement is a statement or a declaration. Words holds the tokens before its ; or its block: for
// an if, the word "if" and the condition.
type Statement struct {
	proxyconf.Pos
	Words Expr
	Body  []*Statement
	// Else is the else branch of an if. An elsif is represented as a nested if.
	Else []*Statement
}

// Expr is a sequence of tokens.
type Expr []Token

// Word returns the text of token i, or "" if it is a string or out of range.
func (e Expr) Word(i int) string {
	if i < 0 || i >= len(e) || e[i].IsString {
		return ""
	}
	return e[i].Text
}

// ParseDuration parses an expression that is one duration literal, such as 1.5s.
func (e Expr) ParseDuration() (time.Duration, bool) {
	unit, ok := proxyconf.TimeUnits[e.Word(1)]
	if !ok || len(e) != 2 || e.Word(1) == "" || strings.Trim(e.Word(0), "0123456789.") != "" {
		return 0, false
	}
	number, err := strconv.ParseFloat(e.Word(0), 64)
	return proxyconf.ConvertSeconds(number * unit.Seconds()), err == nil
}

// Parse parses the text of loader's main file, and the files that it includes.
func Parse(loader *proxyconf.Loader, text string) (*Config, error) {
	p := &parser{Loader: loader}
	if err := p.addTokens(loader.Path, text); err != nil {
		return nil, err
	}
	declarations, err := p.parseBlock(nil, 0)
	if err != nil {
		return nil, err
	}
	v := &Config{Subs: map[string]*Statement{}, unusedNames: map[string]bool{}}
	for _, d := range declarations {
		switch name := d.Words.Word(1); d.Words.Word(0) {
		case "sub":
			if v.Subs[name] == nil {
				v.Subs[name] = &Statement{Pos: d.Pos}
			}
			v.Subs[name].Body = append(v.Subs[name].Body, d.Body...)
			v.indexStatements(d.Body)
		case "backend":
			if v.DefaultBackend == "" || name == "default" {
				v.DefaultBackend = name
			}
			if d.Body != nil {
				v.Backends = append(v.Backends, newBackend(d))
			}
		case "probe":
			v.HasDefaultProbe = v.HasDefaultProbe || name == "default"
		case "unused":
			v.unusedNames[name] = true
		case "vcl", "import", "acl":
		default:
			loader.AddUnread(d.Pos, "%.40q is not a VCL 4 declaration", d.Words[0].Text)
		}
	}
	return v, nil
}

func newBackend(d *Statement) Backend {
	b := Backend{Pos: d.Pos, Name: d.Words.Word(1), Fields: map[string]Expr{}}
	for _, field := range d.Body {
		if field.Words.Word(0) == "." && field.Words.Word(2) == "=" {
			b.Fields[field.Words.Word(1)] = field.Words[3:]
		}
	}
	return b
}
