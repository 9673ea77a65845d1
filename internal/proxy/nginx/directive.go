package nginx

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"retry-exporter/internal/proxyconf"
)

// Directive is one directive of nginx.conf, with its block if it has one. A nil Directive
// represents an absent one, and is a valid receiver.
type Directive struct {
	proxyconf.Pos
	Name string
	// Args are unquoted and unescaped.
	Args     []string
	Parent   *Directive
	Children []*Directive
	// TerminatorOffset is the byte offset, in the text of File, of the ; or { that follows Args.
	TerminatorOffset int

	childrenByName map[string][]*Directive
	// assignments maps variables to the set directives in this block and its if blocks.
	assignments map[string][]*Directive
}

func (d *Directive) recordAssignment(set *Directive) {
	if d.Name == "if" {
		d = d.Parent
	}
	if d.assignments == nil {
		d.assignments = map[string][]*Directive{}
	}
	d.assignments[set.Arg(0)] = append(d.assignments[set.Arg(0)], set)
}

func (d *Directive) addChild(child *Directive) {
	if d.childrenByName == nil {
		d.childrenByName = map[string][]*Directive{}
	}
	d.Children = append(d.Children, child)
	d.childrenByName[child.Name] = append(d.childrenByName[child.Name], child)
}

// Arg returns an argument, or "" if there is none at that index.
func (d *Directive) Arg(i int) string {
	if d == nil || i < 0 || i >= len(d.Args) {
		return ""
	}
	return d.Args[i]
}

// HasArg reports whether an argument equals word, ignoring case.
func (d *Directive) HasArg(word string) bool {
	return d != nil && slices.ContainsFunc(d.Args, func(arg string) bool { return strings.EqualFold(arg, word) })
}

// GetOption returns the value of an argument of the form key=value, or "".
func (d *Directive) GetOption(key string) string {
	for i := 0; d != nil && i < len(d.Args); i++ {
		if value, ok := strings.CutPrefix(d.Args[i], key+"="); ok {
			return value
		}
	}
	return ""
}

// FindChildren returns the block's own directives of that name.
func (d *Directive) FindChildren(name string) []*Directive {
	if d == nil {
		return nil
	}
	return d.childrenByName[name]
}

// FindChild returns the block's first directive of that name.
func (d *Directive) FindChild(name string) *Directive { return getFirst(d.FindChildren(name)) }

// FindInherited returns the directives with that name that apply to this block: those of the
// nearest enclosing block that has any.
func (d *Directive) FindInherited(name string) []*Directive {
	for ; d != nil; d = d.Parent {
		if directives := d.childrenByName[name]; directives != nil {
			return directives
		}
	}
	return nil
}

// FindSetting returns the first result of FindInherited, or nil.
func (d *Directive) FindSetting(name string) *Directive { return getFirst(d.FindInherited(name)) }

func getFirst(directives []*Directive) *Directive {
	if len(directives) == 0 {
		return nil
	}
	return directives[0]
}

var passDirectives = []string{"proxy_pass", "fastcgi_pass", "grpc_pass", "uwsgi_pass", "scgi_pass", "memcached_pass"}

// FindPass returns the proxy_pass, fastcgi_pass or equivalent directive that handles the block's
// requests. Only an if block inherits one.
func (d *Directive) FindPass() *Directive {
	if d == nil || d.FindChild("return") != nil && !d.FindChild("return").mayBeSkipped() {
		return nil
	}
	for _, name := range passDirectives {
		if pass := d.FindChild(name); pass != nil {
			return pass
		}
	}
	if d.Name == "if" {
		return d.Parent.FindPass()
	}
	return nil
}

// mayBeSkipped reports whether a preceding break can bypass a return directive.
func (d *Directive) mayBeSkipped() bool {
	return d.Parent.FindChild("rewrite") != nil || d.Parent.FindChild("if") != nil || d.Parent.FindChild("break") != nil
}

// GetModulePrefix returns the prefix that a pass directive shares with its settings, such as
// proxy_ or fastcgi_.
func (d *Directive) GetModulePrefix() string { return strings.TrimSuffix(d.Name, "pass") }

// GetTarget returns the upstream name, host:port or unix: path of a pass directive.
func (d *Directive) GetTarget() string { return parsePassTarget(d.Arg(0)) }

// parsePassTarget strips the scheme and the URI from the argument of a pass
// directive.
func parsePassTarget(url string) string {
	if _, rest, ok := strings.Cut(url, "://"); ok {
		url = rest
	}
	if path, ok := strings.CutPrefix(url, "unix:"); ok {
		path, _, _ = strings.Cut(path, ":")
		return "unix:" + path
	}
	for _, uri := range []string{"/", "$request_uri", "$uri"} {
		url, _, _ = strings.Cut(url, uri)
	}
	return url
}

var (
	durationPattern     = regexp.MustCompile(`^(\d{1,9}(ms|[smhdwMy])? *)+$`)
	durationPartPattern = regexp.MustCompile(`(\d+)(ms|[smhdwMy])?`)
)

// ParseDuration parses a duration such as 750ms, 30 or "1m 30s".
func ParseDuration(text string) (time.Duration, bool) {
	if !durationPattern.MatchString(text) {
		return 0, false
	}
	var seconds float64
	for _, part := range durationPartPattern.FindAllStringSubmatch(text, -1) {
		count, _ := strconv.ParseFloat(part[1], 64) // digits only
		seconds += count * proxyconf.TimeUnits[part[2]].Seconds()
	}
	return proxyconf.ConvertSeconds(seconds), true
}
