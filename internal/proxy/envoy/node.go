package envoy

import (
	"encoding/json"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"retry-exporter/internal/proxyconf"
)

// Node is a value in an Envoy config, with aliases expanded. A nil Node represents an absent or
// null field, and is a valid receiver.
type Node struct {
	// Pos is the position of the field's key, or of the list item.
	proxyconf.Pos
	// Key is the field's name in snake case; it is empty for a list item.
	Key    string
	Parent *Node
	// Children are the fields of a mapping, or the items of a list.
	Children []*Node

	kind        yaml.Kind
	originalKey string // the key as written
	value       string
	isLiteral   bool // a number or a boolean
	isDefault   bool // a control plane's default, which the file does not have
}

// Get follows a path of field names.
func (n *Node) Get(path ...string) *Node {
	if n == nil || len(path) == 0 {
		return n
	}
	for _, child := range n.Children {
		if child.Key == path[0] {
			return child.Get(path[1:]...)
		}
	}
	return nil
}

// IsList reports whether the value is written as a list.
func (n *Node) IsList() bool { return n != nil && n.kind == yaml.SequenceNode }

// Items returns the items of a list. Any other value counts as a list of one item.
func (n *Node) Items() []*Node {
	if n == nil {
		return nil
	}
	if n.IsList() {
		return n.Children
	}
	return []*Node{n}
}

// Text returns a scalar's text, or "".
func (n *Node) Text() string {
	if n == nil {
		return ""
	}
	return n.value
}

// IsTrue reports whether the value is a true boolean, as yaml-cpp reads one.
func (n *Node) IsTrue() bool {
	switch strings.ToLower(n.Text()) {
	case "true", "yes", "on", "y":
		return true
	}
	return false
}

// ParseNumber parses a number, plain or in a wrapper such as {value: 5}.
func (n *Node) ParseNumber() (float64, bool) {
	if wrapped := n.Get("value"); wrapped != nil {
		n = wrapped
	}
	number, err := strconv.ParseFloat(n.Text(), 64)
	return number, err == nil && number >= 0 && number < 1<<63
}

// ParseDuration parses a duration such as 0.25s or {seconds: 1, nanos: 5}.
func (n *Node) ParseDuration() (time.Duration, bool) {
	if n != nil && n.kind == yaml.MappingNode {
		seconds, _ := n.Get("seconds").ParseNumber()
		nanos, _ := n.Get("nanos").ParseNumber()
		return proxyconf.ConvertSeconds(seconds + nanos/1e9), true
	}
	text, hasUnit := strings.CutSuffix(n.Text(), "s")
	seconds, ok := (&Node{value: text}).ParseNumber()
	return proxyconf.ConvertSeconds(seconds), ok && hasUnit
}

// Type returns the last part of a mapping's "@type", such as "Router".
func (n *Node) Type() string {
	url := n.Get("@type").Text()
	return url[strings.LastIndexByte(url, '.')+1:]
}

// GetFieldName returns the name of the field that holds this value or its list.
func (n *Node) GetFieldName() string {
	if n == nil {
		return ""
	}
	if n.Key == "" {
		return n.Parent.GetFieldName()
	}
	return n.Key
}

// GetOwner returns the mapping that has the field which holds this value.
func (n *Node) GetOwner() *Node {
	if n == nil {
		return nil
	}
	if n.Key == "" {
		return n.Parent.GetOwner()
	}
	return n.Parent
}

// getRoot returns the document that holds the node.
func (n *Node) getRoot() *Node {
	for n.Parent != nil {
		n = n.Parent
	}
	return n
}

// Walk yields the node and its descendants, except free-form data, which may have any key.
func (n *Node) Walk() iter.Seq[*Node] {
	return func(yield func(*Node) bool) { n.walkSubtree(yield) }
}

func (n *Node) walkSubtree(yield func(*Node) bool) bool {
	switch n.Key {
	case "metadata", "filter_metadata", "metadata_match", "json_format", "typed_json_format", "static_layer":
		return true
	}
	if !yield(n) {
		return false
	}
	for _, child := range n.Children {
		if !child.walkSubtree(yield) {
			return false
		}
	}
	return true
}

// encodeJSON serializes the value as JSON, with its original keys.
func (n *Node) encodeJSON() string {
	parts := make([]string, len(n.Children))
	for i, child := range n.Children {
		if parts[i] = child.encodeJSON(); n.kind == yaml.MappingNode {
			parts[i] = fmt.Sprintf("%s:%s", quoteJSON(child.originalKey), parts[i])
		}
	}
	switch {
	case n.kind == yaml.MappingNode:
		return "{" + strings.Join(parts, ",") + "}"
	case n.IsList():
		return "[" + strings.Join(parts, ",") + "]"
	case n.isLiteral && json.Valid([]byte(n.value)):
		return n.value
	}
	return quoteJSON(n.value)
}

func quoteJSON(text string) string {
	quoted, _ := json.Marshal(text) // a string always encodes
	return string(quoted)
}
