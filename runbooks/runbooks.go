// Package runbooks holds one page per alert, and serves the pages as HTML.
package runbooks

import (
	"bytes"
	"embed"
	"fmt"
	"html/template"
	"net/http"
	"strings"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/parser"

	"retry-exporter/internal/csp"
)

var (
	//go:embed *.md
	pages embed.FS
	//go:embed page.html
	pageLayout string
	//go:embed copy_button.js
	copyButtonScript string
)

// indexPage is the page that lists the others.
const indexPage = "README"

var pageTemplate = template.Must(template.New("page").Parse(pageLayout))

// Handler serves /runbooks/NAME for each alert, and an index at /runbooks/.
// Mount it at /runbooks/ without stripping the prefix. NAME.md is served too,
// so that links between pages work both here and in a checkout.
func Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /runbooks/{$}", func(w http.ResponseWriter, _ *http.Request) { servePage(w, indexPage) })
	mux.HandleFunc("GET /runbooks/{name}", func(w http.ResponseWriter, r *http.Request) {
		servePage(w, strings.TrimSuffix(r.PathValue("name"), ".md"))
	})
	return mux
}

func servePage(w http.ResponseWriter, name string) {
	source, err := pages.ReadFile(name + ".md")
	if err != nil {
		http.Error(w, "There is no such runbook. /runbooks/ lists them all.", http.StatusNotFound)
		return
	}
	page, err := renderPage(source)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_, _ = w.Write(page) // It fails only if the client has disconnected.
}

func renderPage(source []byte) ([]byte, error) {
	var body, page bytes.Buffer
	markdown := goldmark.New(goldmark.WithExtensions(extension.Table), goldmark.WithParserOptions(parser.WithAutoHeadingID()))
	if err := markdown.Convert(source, &body); err != nil {
		return nil, fmt.Errorf("rendering the runbook: %w", err)
	}
	heading, _, _ := strings.Cut(string(source), "\n")
	err := pageTemplate.Execute(&page, struct {
		Title   string
		Body    template.HTML
		Scripts csp.Scripts
	}{strings.TrimPrefix(heading, "# "), template.HTML(body.String()), csp.Scripts{copyButtonScript}})
	return page.Bytes(), err
}
