// Package envoy parses an Envoy bootstrap or mesh resources, discovers its access logs and audits its retry policy.
package envoy

import (
	"cmp"
	"path/filepath"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"retry-exporter/internal/proxyconf"
)

// Syntax identifies a bootstrap in YAML or JSON, the output of /config_dump or egctl, and mesh resources.
var Syntax = proxyconf.Syntax{
	Description: "an Envoy bootstrap",
	Signature: regexp.MustCompile(`^(\s*\{.*|[\s-]*)["']?(((static|dynamic)(_r|R)esources|virtual(_h|H)osts|clusters|@type)["']?\s*:|` +
		`apiVersion["']?\s*:\s*["']?(networking\.istio\.io|gateway\.networking\.k8s\.io|gateway\.envoyproxy\.io)/)`),
	Extensions: []string{".yaml", ".yml", ".json"},
}

// Config is a bootstrap with the xDS files that it names, the output
// of the admin port's /config_dump, or Kubernetes resources.
type Config struct {
	// Documents are the files' top-level mappings, or the dump of each pod.
	Documents []*Node
	// Resources are the Kubernetes resources.
	Resources []*Node
	// ConnectionManagers are the configs of the HTTP connection managers.
	ConnectionManagers []*Node
	VirtualHosts       []*Node
	Clusters           []*Node

	// formatFiles holds the text of the log formats that are kept in files.
	formatFiles map[*Node]string
	unread      []proxyconf.Warning
}

// Parse parses the text of loader's main file, and the xDS files that it references.
func Parse(loader *proxyconf.Loader, text string) (*Config, error) {
	e := &Config{formatFiles: map[*Node]string{}}
	r := documentReader{Loader: loader, Config: e, loadedPaths: map[string]bool{}}
	if err := r.parseFile(loader.Path, text); err != nil {
		return nil, err
	}
	if err := e.validateContent(loader.Path); err != nil {
		return nil, err
	}
	e.unread = loader.Unread
	return e, nil
}

type documentReader struct {
	*proxyconf.Loader
	*Config
	loadedPaths map[string]bool
}

// recordComments finds the line numbers of the comments, which the YAML parser discards. The
// comment texts in parsed distinguish a comment from a # within a string.
func (r documentReader) recordComments(file, text string, parsed *yaml.Node) {
	isComment := map[string]bool{}
	for stack := []*yaml.Node{parsed}; len(stack) > 0; {
		n := stack[len(stack)-1]
		stack = append(stack[:len(stack)-1], n.Content...)
		for comment := range strings.Lines(n.HeadComment + "\n" + n.LineComment + "\n" + n.FootComment) {
			isComment[strings.TrimSpace(comment)] = true
		}
	}
	tracker := r.NewCommentTracker()
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(line)
		if line != "" && line[0] != '#' {
			tracker.MarkCodeLine(i + 1)
		}
		for _, start := range []int{strings.IndexByte(line, '#'), strings.LastIndexByte(line, '#')} {
			if start >= 0 && isComment[line[start:]] {
				tracker.AddComment(proxyconf.Pos{File: file, Line: i + 1}, line[start:])
				break
			}
		}
	}
}

// IsCluster reports whether the node is the definition of a cluster.
func (n *Node) IsCluster() bool {
	return n.Type() == "Cluster" ||
		n != nil && !n.IsList() && n.GetFieldName() == "clusters" && (n.GetOwner().Key == "static_resources" || n.GetOwner().Parent == nil)
}

// IsConnectionManager reports whether the node configures an HTTP connection manager.
func (n *Node) IsConnectionManager() bool {
	return n.Type() == "HttpConnectionManager" ||
		n.GetFieldName() == "config" && strings.HasSuffix(n.Parent.Get("name").Text(), "http_connection_manager")
}

func (r documentReader) indexNode(n *Node, isComplete bool) error {
	switch {
	case n.IsCluster():
		r.Clusters = append(r.Clusters, n)
	case n.IsConnectionManager():
		r.ConnectionManagers = append(r.ConnectionManagers, n)
	case n.Key == "virtual_hosts":
		r.VirtualHosts = append(r.VirtualHosts, n.Items()...)
	case isComplete: // a dump already contains the dynamic resources
	case n.Key == "lds_config":
		return r.loadConfigSource(n, "listeners")
	case n.Key == "cds_config":
		return r.loadConfigSource(n, "clusters")
	case n.Key == "rds" || n.Key == "vhds" || n.Key == "scoped_routes":
		return r.loadConfigSource(cmp.Or(n.Get("config_source"), n), "routes")
	case n.Key == "filename" && n.Parent.Key == "text_format_source":
		return r.IncludeFile(n.Pos, r.resolvePath(n), func(text string) error {
			r.formatFiles[n] = text
			return nil
		})
	}
	return nil
}

// loadConfigSource reads the file that a config source names.
func (r documentReader) loadConfigSource(source *Node, resourceType string) error {
	name := cmp.Or(source.Get("path_config_source", "path"), source.Get("path"))
	if name == nil {
		r.AddUnread(source.Pos, "%s come from a control plane and are not in this file (the admin port's /config_dump has them)", resourceType)
		return nil
	}
	path := r.resolvePath(name)
	if r.loadedPaths[path] {
		return nil
	}
	r.loadedPaths[path] = true
	return r.IncludeFile(name.Pos, path, func(text string) error { return r.parseFile(path, text) })
}

// resolvePath makes path relative to the bootstrap's directory, which is assumed to be Envoy's
// working directory.
func (r documentReader) resolvePath(path *Node) string {
	return proxyconf.ResolvePath(filepath.Dir(r.Path), path.Text())
}
