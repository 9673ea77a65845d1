// Package csp builds the Content-Security-Policy of a page whose scripts are inline.
package csp

import (
	"crypto/sha256"
	"encoding/base64"
	"html/template"
	"strings"
)

// Scripts holds the source of each script of a page.
type Scripts []string

// RenderElements returns a script element for each script.
func (s Scripts) RenderElements() template.HTML {
	return template.HTML("<script>" + strings.Join(s, "</script>\n<script>") + "</script>")
}

// BuildPolicy returns a policy under which the page loads nothing, runs only these scripts, and
// sends requests only to its own server.
func (s Scripts) BuildPolicy() string {
	policy := "default-src 'none'; base-uri 'none'; form-action 'self'; connect-src 'self'; img-src data:; style-src 'unsafe-inline'; script-src"
	for _, script := range s {
		// An HTML parser converts CRLF, which a checkout may have, before the browser computes the hash.
		hash := sha256.Sum256([]byte(strings.ReplaceAll(script, "\r\n", "\n")))
		policy += " 'sha256-" + base64.StdEncoding.EncodeToString(hash[:]) + "'"
	}
	return policy
}
