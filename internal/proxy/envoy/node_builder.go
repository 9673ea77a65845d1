package envoy

import (
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"retry-exporter/internal/proxyconf"
)

// nodeBuilder converts the YAML of one file to Nodes.
type nodeBuilder struct {
	*proxyconf.Loader
	file string
}

func (b nodeBuilder) buildNode(n *Node, source *yaml.Node, depth int) error {
	// Children are counted here, so that nulls and ignored keys count too.
	if err := b.CountValues(n.Pos, len(source.Content)+(len(source.Value)+len(n.Key))/proxyconf.BytesPerValue); err != nil {
		return err
	}
	if depth > proxyconf.MaxDepth {
		return n.Errorf("values are %w", proxyconf.ErrTooDeep)
	}
	if source.Kind == yaml.AliasNode {
		return b.buildNode(n, source.Alias, depth+1)
	}
	n.kind, n.value = source.Kind, source.Value
	switch source.Kind {
	case yaml.MappingNode:
		return b.buildFields(n, source.Content, depth)
	case yaml.SequenceNode:
		for _, item := range source.Content {
			if err := b.addChild(n, &Node{Pos: proxyconf.Pos{File: b.file, Line: item.Line}}, item, depth); err != nil {
				return err
			}
		}
	default:
		tag := source.ShortTag()
		n.isLiteral = tag == "!!int" || tag == "!!float" || tag == "!!bool"
	}
	return nil
}

func (b nodeBuilder) addChild(parent, child *Node, source *yaml.Node, depth int) error {
	if source.ShortTag() == "!!null" {
		return nil
	}
	child.Parent, parent.Children = parent, append(parent.Children, child)
	return b.buildNode(child, source, depth+1)
}

func (b nodeBuilder) buildFields(n *Node, pairs []*yaml.Node, depth int) error {
	var merged []*Node
	for i := 0; i+1 < len(pairs); i += 2 {
		key, value := pairs[i], pairs[i+1]
		child := &Node{Pos: proxyconf.Pos{File: b.file, Line: key.Line}, Key: toSnakeCase(key.Value), originalKey: key.Value}
		var err error
		switch key.Tag {
		case "!ignore": // Envoy's tag for a key that only defines anchors
		case "!!merge":
			err = b.buildNode(child, value, depth+1)
			merged = append(merged, child.Items()...)
		default:
			err = b.addChild(n, child, value, depth)
		}
		if err != nil {
			return err
		}
	}
	n.mergeFields(merged)
	return nil
}

// mergeFields adds the fields of other mappings that n does not have yet.
func (n *Node) mergeFields(mappings []*Node) {
	if mappings == nil {
		return
	}
	hasKey := map[string]bool{}
	for _, field := range n.Children {
		hasKey[field.Key] = true
	}
	for _, mapping := range mappings {
		for _, field := range mapping.Children {
			if !hasKey[field.Key] {
				hasKey[field.Key], field.Parent, n.Children = true, n, append(n.Children, field)
			}
		}
	}
}

func toSnakeCase(key string) string {
	var snake strings.Builder
	for _, r := range key {
		if unicode.IsUpper(r) {
			snake.WriteByte('_')
		}
		snake.WriteRune(unicode.ToLower(r))
	}
	return snake.String()
}
