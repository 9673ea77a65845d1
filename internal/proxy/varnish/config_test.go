package varnish_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"retry-exporter/internal/proxy/proxytest"
	"retry-exporter/internal/proxy/varnish"
)

func TestIncludes(t *testing.T) {
	directory := proxytest.Files{
		"main":      "vcl 4.1;\ninclude +glob \"lib/*.vcl\";\nsub vcl_recv { if (a) { b; } else if (c) { include \"body\"; } else { e; } }\ninclude \"gone\";",
		"lib/a.vcl": `include "./b"; sub vcl_recv { first; }`, "lib/b": "\nbackend b { .probe = { .url = \"/\"; } .port = \"80\"; }", "body": "d;",
	}.Write(t)
	config := proxytest.MustLoad(t, filepath.Join(directory, "main"), "")
	vcl := config.ParsedConfig.(*varnish.Config)
	var got []string
	for s := range vcl.Statements() {
		got = append(got, fmt.Sprintf("%s:%d %s", filepath.Base(s.File), s.Line, s.Words.Word(0)))
	}
	if diff := cmp.Diff([]string{"a.vcl:1 first", "main:3 if", "main:3 b", "main:3 if", "body:1 d", "main:3 e"}, got); diff != "" {
		t.Error(diff)
	}
	if backends := vcl.Backends; len(backends) != 1 || backends[0].Line != 2 || len(backends[0].Fields) != 2 || len(vcl.Subs["vcl_recv"].Body) != 2 || len(config.Unread) != 1 {
		t.Errorf("backends %+v, unread %v", backends, config.Unread)
	}
}
