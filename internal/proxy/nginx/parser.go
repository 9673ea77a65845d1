package nginx

import (
	"regexp"
	"strings"

	"retry-exporter/internal/proxyconf"
	"retry-exporter/parsers/nginx/lexer"
)

// parser builds the directives of one file. It accepts any directive name, skips
// Lua code, and leaves includes unexpanded.
type parser struct {
	loader     *proxyconf.Loader
	lexer      *lexer.Lexer
	comments   *proxyconf.CommentTracker
	file, text string
}

func parseDirectives(loader *proxyconf.Loader, file, text string) ([]*Directive, error) {
	loader.AddSource(file, text)
	p := parser{loader: loader, lexer: lexer.New(text), comments: loader.NewCommentTracker(), file: file, text: text}
	return p.parseBlock(nil, 0)
}

// placeholderLinePattern matches the rest of a line on which envsubst inserts whole directives.
var placeholderLinePattern = regexp.MustCompile(`^(\$(\w+|\{\w+\})[ \t]*){1,8}(\r?\n|#|$)`)

// readToken returns the next token that is not a comment, and its position.
func (p parser) readToken() (lexer.Token, proxyconf.Pos, error) {
	for {
		token, err := p.lexer.Next()
		pos := proxyconf.Pos{File: p.file, Line: token.Line}
		if err != nil {
			return token, pos, pos.Errorf("%w", err)
		}
		if token.Kind == lexer.EOF {
			return token, pos, nil
		}
		if err := p.loader.CountValues(pos, 1); err != nil {
			return token, pos, err
		}
		if token.Kind != lexer.Comment {
			p.comments.MarkCodeLine(token.Line)
			return token, pos, nil
		}
		p.comments.AddComment(pos, token.Text)
	}
}

// parseBlock parses directives through the } that closes the block of parent, or
// through EOF if parent is nil.
func (p parser) parseBlock(parent *Directive, depth int) (directives []*Directive, err error) {
	for {
		switch token, pos, err := p.readToken(); {
		case err != nil:
			return nil, err
		case token.Kind == lexer.Word && placeholderLinePattern.MatchString(p.text[token.Offset:]):
			p.loader.AddUnread(pos, "%.40s is a template placeholder, and the directives that replace it are not read", token.Text)
		case token.Kind == lexer.Word:
			d := &Directive{Pos: pos, Name: token.Text}
			if err := p.parseDirective(d, depth); err != nil {
				return nil, err
			}
			directives = append(directives, d)
		case token.Kind == lexer.EOF && parent == nil, token.Kind == lexer.CloseBrace && parent != nil:
			return directives, nil
		case token.Kind == lexer.EOF:
			return nil, parent.Errorf("unterminated block")
		default:
			return nil, pos.Errorf("unexpected %s", token.Text)
		}
	}
}

// parseDirective parses the arguments and the block that follow the name of d.
func (p parser) parseDirective(d *Directive, depth int) error {
	for {
		token, pos, err := p.readToken()
		d.TerminatorOffset = token.Offset
		switch {
		case err != nil:
			return err
		case token.Kind == lexer.Word:
			d.Args = append(d.Args, token.Text)
		case token.Kind == lexer.Semicolon:
			return nil
		case token.Kind != lexer.OpenBrace:
			return d.Errorf("directive %.40q does not end with ;", d.Name)
		case strings.HasSuffix(d.Name, "_by_lua_block"):
			if err := p.lexer.SkipLuaBlock(); err != nil {
				return d.Errorf("%w", err)
			}
			return nil
		case depth >= proxyconf.MaxDepth:
			return pos.Errorf("blocks are %w", proxyconf.ErrTooDeep)
		default:
			d.Children, err = p.parseBlock(d, depth+1)
			return err
		}
	}
}
