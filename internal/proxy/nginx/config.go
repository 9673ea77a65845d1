// Package nginx parses nginx.conf, discovers its access logs and audits its retry policy.
package nginx

import (
	"regexp"
	"strings"

	"retry-exporter/internal/proxyconf"
)

// Syntax identifies nginx.conf, the files that it includes, and the output of nginx -T.
var Syntax = proxyconf.Syntax{
	Description: "nginx.conf",
	Signature:   regexp.MustCompile(`^([^#"]*[;}])?\s*((http|events|stream|server)\s*(\{|$)|(upstream|location)\s+[^\s:].*\{|(worker_processes|log_format|access_log|proxy_pass)\s+[^\s:])|^# configuration file .*:$`),
	Extensions:  []string{".conf"},
}

// Config is the HTTP part of nginx.conf. It is not safe for concurrent use.
type Config struct {
	// HTTP is the http block; it is empty if the config has none.
	HTTP *Directive
	// IsFragment is true for a file that nginx.conf would include. HTTP then holds its directives, and
	// their inherited settings are unknown.
	IsFragment bool
	// Scopes are the blocks in which a request can end: each server, each
	// location, and each if or limit_except within one.
	Scopes []*Directive

	// streamOnly is the stream block of a config that has no http block.
	streamOnly *Directive
	// mainDirectory is the directory of nginx.conf.
	mainDirectory       string
	unread              []proxyconf.Warning
	upstreams           map[string]*Directive
	variableDefinitions map[string][]*Directive

	// These caches keep the run time linear in the config's size.
	locationIndexes map[*Directive]*locationIndex
	dependencyCache map[string]dependency
	valueCache      map[string][]string
	postValueCache  map[string]evaluatedValue
	passURLCache    map[*Directive][]string
	patterns        proxyconf.PatternCache
	// expandedByteCount is the total size of all expanded values.
	expandedByteCount int
}

// Parse parses the text of loader's main file: nginx.conf, a file that it
// includes, or the output of nginx -T.
func Parse(loader *proxyconf.Loader, text string) (*Config, error) {
	file := loader.Path
	if textByPath, mainPath := splitDump(text); textByPath != nil {
		loader.UseBundle(textByPath)
		file, text = mainPath, textByPath[mainPath]
	}
	root := &Directive{Pos: proxyconf.Pos{File: file, Line: 1}}
	builder := treeBuilder{Loader: loader, directory: getMainDirectory(file), directivesByFile: map[string][]*Directive{}}
	if err := builder.parseFile(file, text); err != nil {
		return nil, err
	}
	if err := builder.copyDirectives(root, builder.directivesByFile[file], 0); err != nil {
		return nil, err
	}
	n := &Config{HTTP: root.FindChild("http"), mainDirectory: builder.directory, unread: loader.Unread}
	if n.HTTP == nil {
		n.HTTP, n.streamOnly = &Directive{Pos: root.Pos}, root.FindChild("stream")
		if n.IsFragment = root.FindChild("events") == nil && root.FindChild("stream") == nil; n.IsFragment {
			n.HTTP = root
		}
	}
	n.buildIndexes()
	if err := n.expandScopes(); err != nil {
		return nil, err
	}
	return n, nil
}

func (n *Config) buildIndexes() {
	n.upstreams, n.variableDefinitions, n.locationIndexes = map[string]*Directive{}, map[string][]*Directive{}, map[*Directive]*locationIndex{}
	n.dependencyCache, n.valueCache, n.postValueCache = map[string]dependency{}, map[string][]string{}, map[string]evaluatedValue{}
	n.passURLCache = map[*Directive][]string{}
	for _, d := range n.HTTP.Children {
		switch d.Name {
		case "upstream":
			n.upstreams[strings.ToLower(d.Arg(0))] = d
		case "map", "split_clients", "geo":
			name := d.Arg(len(d.Args) - 1)
			n.variableDefinitions[name] = append(n.variableDefinitions[name], d)
		}
	}
	if n.HTTP.FindPass() != nil { // a snippet from within a location
		n.Scopes = append(n.Scopes, n.HTTP)
	}
	n.addScopes(n.HTTP)
}

func (n *Config) addScopes(block *Directive) {
	for _, d := range block.Children {
		switch d.Name {
		case "set":
			n.variableDefinitions[d.Arg(0)] = append(n.variableDefinitions[d.Arg(0)], d)
			block.recordAssignment(d)
		case "server", "location", "if", "limit_except":
			if d.Name == "server" && d.FindChild("proxy_pass") != nil {
				continue // a fragment from a stream block
			}
			if d.Name != "if" || block.Name != "server" {
				n.Scopes = append(n.Scopes, d)
			}
			n.addScopes(d)
		}
	}
}

// FindUpstream returns the upstream block of that name, or nil.
func (n *Config) FindUpstream(name string) *Directive { return n.upstreams[strings.ToLower(name)] }
