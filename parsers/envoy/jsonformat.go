package envoy

import (
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"retry-exporter/parsers"
)

const maxJSONDepth = 32

// node is one value of a JSON format.
type node struct {
	// key is the value's name in its object, and path the dotted keys from the root.
	key, path string
	// index is the node's index in jsonSyntax.nodes.
	index int

	// members and elements are the children of an object and of an array.
	members  map[string]*node
	elements []*node

	// segments are the segments of a string value. A single operator is parsed into
	// field, and several segments are parsed with embeddedSyntax.
	segments       []segment
	field          field
	embeddedSyntax *textSyntax
}

type jsonSyntax struct {
	nodes []*node // the root first
	// template is the format compiled as text. Envoy Gateway up to 1.3.0, and many
	// configs, use a text format that resembles JSON and escapes nothing.
	template *textSyntax
	// required are the nodes of the fields that Envoy never omits.
	required []*node
	// isDetected is Options.IsDetected.
	isDetected bool
}

var (
	jsonStart = regexp.MustCompile(`^\s*\{\s*"`)
	// unquotedOperator is a value with no quotes, which only a text format can have.
	unquotedOperator = regexp.MustCompile(`":\s*%[A-Z]`)
)

func isJSON(text string) bool {
	return jsonStart.MatchString(text) && (json.Valid([]byte(text)) || !unquotedOperator.MatchString(text))
}

func compileJSON(text string, o parsers.Options) (syntax, *fieldSelection, error) {
	if syntaxError, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), new(json.RawMessage))); ok {
		return nil, nil, fmt.Errorf("at byte %d of the JSON: %w", syntaxError.Offset, syntaxError)
	}
	s := &jsonSyntax{isDetected: o.IsDetected}
	decoder := jsontext.NewDecoder(strings.NewReader(text), jsontext.AllowInvalidUTF8(true))
	if err := s.parseNode(&node{}, decoder); err != nil {
		return nil, nil, err
	}
	var ops []*operator
	for _, n := range s.nodes {
		ops = append(ops, listOperators(n.segments)...)
	}
	selected, err := selectFields(ops, o)
	if err != nil {
		return nil, nil, err
	}
	for _, n := range s.nodes {
		if err := s.prepareNode(n); err != nil {
			return nil, nil, fmt.Errorf("key %q: %w", n.path, err)
		}
	}
	s.template = compileAsText(text, ops)
	return s, selected, nil
}

// parseNode fills n from the next value of decoder, and appends n and its
// descendants to s.nodes.
func (s *jsonSyntax) parseNode(n *node, decoder *jsontext.Decoder) error {
	if decoder.StackDepth() > maxJSONDepth {
		return fmt.Errorf("the JSON is nested more than %d levels deep", maxJSONDepth)
	}
	n.index, s.nodes = len(s.nodes), append(s.nodes, n)
	token, err := decoder.ReadToken()
	if err != nil {
		return err
	}
	switch token.Kind() {
	case jsontext.KindBeginObject:
		return s.parseMembers(n, decoder)
	case jsontext.KindBeginArray:
		return s.parseElements(n, decoder)
	case jsontext.KindString:
		return n.setString(token.String())
	default:
		return nil
	}
}

func (s *jsonSyntax) parseMembers(object *node, decoder *jsontext.Decoder) error {
	object.members = map[string]*node{}
	for {
		key, err := decoder.ReadToken()
		if err != nil || key.Kind() == jsontext.KindEndObject {
			return err
		}
		member := object.newChild(key.String())
		object.members[member.key] = member
		if err := s.parseNode(member, decoder); err != nil {
			return err
		}
	}
}

func (s *jsonSyntax) parseElements(array *node, decoder *jsontext.Decoder) error {
	for i := 0; decoder.PeekKind() != jsontext.KindEndArray; i++ {
		array.elements = append(array.elements, array.newChild(strconv.Itoa(i)))
		if err := s.parseNode(array.elements[i], decoder); err != nil {
			return err
		}
	}
	_, err := decoder.ReadToken()
	return err
}

func (n *node) newChild(key string) *node {
	return &node{key: key, path: strings.TrimPrefix(n.path+"."+key, ".")}
}

func (n *node) setString(text string) (err error) {
	if n.segments, err = splitFormat(text); err != nil {
		return fmt.Errorf("key %q: %w", n.path, err)
	}
	if len(n.segments) == 1 && n.segments[0].op != nil {
		n.segments[0].op.key = n.path
	}
	return nil
}

// prepareNode prepares a node for scanning, once the fields are selected.
func (s *jsonSyntax) prepareNode(n *node) (err error) {
	var hasField, required bool
	for _, op := range listOperators(n.segments) {
		hasField = hasField || op.field != fieldIgnored
		required = required || op.field == fieldTime || op.field == fieldCode
	}
	if required {
		s.required = append(s.required, n)
	}
	switch {
	case hasField && len(n.segments) == 1:
		n.field = n.segments[0].op.field
	case hasField:
		n.embeddedSyntax, err = newTextSyntax(n.segments)
	}
	return err
}

// compileAsText compiles the format as text, with the field assignments of ops. It
// returns nil if the format is not a valid text format.
func compileAsText(text string, ops []*operator) *textSyntax {
	segments, err := splitFormat(strings.TrimSpace(text))
	if err != nil || len(listOperators(segments)) != len(ops) {
		return nil
	}
	for i, op := range listOperators(segments) {
		op.field = ops[i].field
	}
	template, _ := newTextSyntax(segments) // It is nil for a format of several lines.
	return template
}
