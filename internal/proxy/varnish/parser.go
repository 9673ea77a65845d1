package varnish

import (
	"path/filepath"
	"slices"
	"strings"

	"retry-exporter/internal/proxyconf"
)

// parser recognizes only statements and blocks, so that it accepts any version of VCL and any VMOD
// call.
type parser struct {
	*proxyconf.Loader
	tokens Expr
}

// addTokens appends the tokens of file. An include is valid at any position, and is replaced by
// the included tokens.
func (p *parser) addTokens(file, text string) error {
	p.AddSource(file, text)
	tokens, err := tokenizeVCL(p.Loader, file, text)
	for i := 0; i < len(tokens) && err == nil; i++ {
		name := i + 1
		if Expr(tokens).Word(name+1) == "glob" { // +glob or -glob
			name += 2
		}
		if !tokens[i].Is("include") || Expr(tokens).Word(name+1) != ";" || !tokens[name].IsString {
			p.tokens = append(p.tokens, tokens[i])
			continue
		}
		err = p.expandInclude(tokens[name])
		i = name + 1
	}
	return err
}

// expandInclude includes a file. A name that starts with ./ is relative to the including file. For
// others Varnish searches its vcl_path, which is usually the main file's directory.
func (p *parser) expandInclude(name Token) error {
	base := p.Path
	if strings.HasPrefix(name.Text, "./") {
		base = name.File
	}
	pattern := proxyconf.ResolvePath(filepath.Dir(base), name.Text)
	if systemPath := proxyconf.ResolvePath("/usr/share/varnish/vcl", name.Text); !proxyconf.PathExists(pattern) && proxyconf.PathExists(systemPath) {
		pattern = systemPath
	}
	for _, path := range p.ExpandGlob(pattern) {
		if err := p.IncludeFile(name.Pos, path, func(text string) error { return p.addTokens(path, text) }); err != nil {
			return err
		}
	}
	return nil
}

// parseBlock parses statements through the } that closes the block of parent, or through EOF if
// parent is nil.
func (p *parser) parseBlock(parent *Statement, depth int) ([]*Statement, error) {
	if depth > proxyconf.MaxDepth {
		return nil, parent.Errorf("blocks are %w", proxyconf.ErrTooDeep)
	}
	statements := []*Statement{}
	var lastIf *Statement
	for len(p.tokens) > 0 {
		switch next := p.tokens[0]; {
		case next.Is("}") && parent == nil:
			return nil, next.Errorf("unexpected }")
		case next.Is("}"):
			p.tokens = p.tokens[1:]
			return statements, nil
		case next.Is(inlineC):
			p.AddUnread(next.Pos, "inline C is not read")
			fallthrough
		case next.Is(";"):
			p.tokens = p.tokens[1:]
			continue
		}
		s, err := p.parseStatement(depth)
		if err != nil {
			return nil, err
		}
		if statements, lastIf, err = appendStatement(statements, lastIf, s); err != nil {
			return nil, err
		}
	}
	if parent != nil {
		return nil, parent.Errorf("unterminated block")
	}
	return statements, nil
}

func (p *parser) parseStatement(depth int) (s *Statement, err error) {
	s = &Statement{Pos: p.tokens[0].Pos}
	end := slices.IndexFunc(p.tokens, func(t Token) bool { return t.Is(";") || t.Is("{") || t.Is("}") })
	if end < 0 || p.tokens[end].Is("}") {
		return nil, s.Errorf("this statement does not end with ;")
	}
	hasBlock := p.tokens[end].Is("{")
	if s.Words = p.tokens[:end:end]; end == 0 { // a bare block
		s.Words = p.tokens[:1:1]
	}
	if p.tokens = p.tokens[end+1:]; hasBlock {
		s.Body, err = p.parseBlock(s, depth+1)
	}
	return s, err
}

// appendStatement appends s to statements, or attaches it to lastIf if it is an else or elsif. It
// returns the if that the next statement could continue.
func appendStatement(statements []*Statement, lastIf, s *Statement) ([]*Statement, *Statement, error) {
	switch word := s.Words.Word(0); {
	case word == "if":
		return append(statements, s), s, nil
	case !slices.Contains([]string{"else", "elsif", "elseif", "elif"}, word):
		return append(statements, s), nil, nil
	case lastIf == nil:
		return nil, nil, s.Errorf("%s has no preceding if", word)
	case len(s.Words) == 1:
		lastIf.Else = s.Body
		return statements, nil, nil
	case word == "else":
		s.Words = s.Words[1:]
	}
	s.Words[0].Text, lastIf.Else = "if", []*Statement{s}
	return statements, s, nil
}
