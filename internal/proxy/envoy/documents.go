package envoy

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"retry-exporter/internal/proxyconf"
)

// decodeDocuments returns the YAML documents of text that are not empty.
func (r documentReader) decodeDocuments(file, text string) (documents []*Node, err error) {
	// The YAML parser has no limit on its node count.
	if strings.Count(text, ",")+strings.Count(text, "\n") > proxyconf.MaxValues {
		return nil, fmt.Errorf("%s: %w", file, proxyconf.ErrTooManyValues)
	}
	r.AddSource(file, text)
	var stream yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		parsed := &yaml.Node{}
		if err := decoder.Decode(parsed); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		stream.Content = append(stream.Content, parsed)
		doc := &Node{Pos: proxyconf.Pos{File: file, Line: parsed.Content[0].Line}}
		if err := (nodeBuilder{r.Loader, file}).buildNode(doc, parsed.Content[0], 0); err != nil {
			return nil, err
		}
		if len(doc.Children) > 0 {
			documents = append(documents, doc)
		}
	}
	r.recordComments(file, text, &stream)
	return documents, nil
}

func (r documentReader) parseFile(file, text string) error {
	documents, err := r.decodeDocuments(file, text)
	hasBootstrap := false
	for _, doc := range documents {
		switch dumps := findDumps(doc, maxDumpDepth); {
		case err != nil:
		case isResource(doc):
			r.addResource(doc)
		case dumps != nil:
			for _, dump := range dumps {
				dump.Parent, dump.Key = nil, ""
				err = errors.Join(err, r.addDocument(dump))
			}
		case hasBootstrap:
			r.AddUnread(doc.Pos, "only the first YAML document of a file is read")
		default:
			hasBootstrap, err = true, r.addDocument(doc)
		}
	}
	return err
}

// addResource adds a Kubernetes resource, or the items of a list that kubectl has written.
func (r documentReader) addResource(n *Node) {
	if !strings.HasSuffix(n.Get("kind").Text(), "List") {
		r.Resources = append(r.Resources, n)
		return
	}
	for _, item := range n.Get("items").Items() {
		if isResource(item) {
			r.addResource(item)
		}
	}
}

func (r documentReader) addDocument(doc *Node) error {
	r.Documents = append(r.Documents, doc)
	isComplete := isDump(doc)
	for n := range doc.Walk() {
		if err := r.indexNode(n, isComplete); err != nil {
			return err
		}
	}
	return nil
}

// maxDumpDepth is the number of keys above a dump: egctl nests it under a namespace and a pod, or
// under "xds" and a gateway.
const maxDumpDepth = 2

// isDump reports whether n is the output of /config_dump, or one section of it.
func isDump(n *Node) bool {
	return n.Get("configs").IsList() || strings.HasSuffix(n.Type(), "ConfigDump")
}

// findDumps returns the dumps at most depth keys below n.
func findDumps(n *Node, depth int) (dumps []*Node) {
	if isDump(n) {
		return []*Node{n}
	}
	for i := 0; depth > 0 && i < len(n.Children); i++ {
		dumps = append(dumps, findDumps(n.Children[i], depth-1)...)
	}
	return dumps
}

// topLevelFields are the fields of which an Envoy config, or a fragment of one, has at least one.
var topLevelFields = []string{
	"static_resources", "dynamic_resources", "admin", "node", "resources", "configs", "@type",
	"listeners", "clusters", "route_config", "virtual_hosts",
}

// validateContent fails if the config at path has nothing that can be audited.
func (e *Config) validateContent(path string) error {
	hasTopLevelField := func(doc *Node) bool {
		return slices.ContainsFunc(topLevelFields, func(key string) bool { return doc.Get(key) != nil })
	}
	switch {
	case slices.ContainsFunc(e.Documents, hasTopLevelField) || slices.ContainsFunc(e.Resources, isAuditedResource):
		return nil
	case e.Resources != nil:
		return fmt.Errorf("%s has Kubernetes resources, such as a %.40s, but no VirtualService, DestinationRule, HTTPRoute, GRPCRoute or BackendTrafficPolicy; "+
			"to check a proxy's config that one holds or generates, pass that config as a file of its own", path, e.Resources[0].Get("kind").Text())
	}
	return fmt.Errorf("%s is not an Envoy bootstrap: it has neither static_resources nor dynamic_resources at the top", path)
}
