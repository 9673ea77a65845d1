package nginx_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"retry-exporter/internal/proxy/nginx"
	"retry-exporter/internal/proxy/proxytest"
)

func loadConfig(t *testing.T, path, proxyName string) *nginx.Config {
	t.Helper()
	return proxytest.MustLoad(t, path, proxyName).ParsedConfig.(*nginx.Config)
}

// formatTree serializes directives with the position of each.
func formatTree(directives []*nginx.Directive) string {
	var b strings.Builder
	for _, d := range directives {
		if fmt.Fprintf(&b, "%s:%d %s%q", filepath.Base(d.File), d.Line, d.Name, d.Args); d.Children != nil {
			b.WriteString("{" + formatTree(d.Children) + "}")
		}
		b.WriteString(";")
	}
	return b.String()
}

func TestSyntax(t *testing.T) {
	for text, expected := range map[string]string{
		"new_directive\n a # b;\n c\n;":                  `main:1 new_directive["a" "c"];`,
		`a 'b\\' "c\"d\n" '' e\;f g}h ` + "`i j#k \xe9;": `main:1 a["b\\" "c\"d\n" "" "e\\;f" "g}h" "` + "`" + `i" "j#k" "\xe9"];`,
		"a ${b}c{\nd;}": `main:1 a["${b}c"]{main:2 d[];};`,
		"map $a $b {\nserver 1; location 2; '' 3; }":        `main:1 map["$a" "$b"]{main:2 server["1"];main:2 location["2"];main:2 ["3"];};`,
		"upstream a {\nserver b z=1 a=2;\nzone c;\n}":       `main:1 upstream["a"]{main:2 server["b" "z=1" "a=2"];main:3 zone["c"];};`,
		"set_by_lua_block $a { return #t .. \"}\" }\nb;":    `main:1 set_by_lua_block["$a"];main:2 b[];`,
		"a_by_lua_block { t = {a=1, {b}}; f{c}}\nb;":        `main:1 a_by_lua_block[];main:2 b[];`,
		"a {\n${B}\nc ${D};\n$E ${F} # g\n}":                `main:1 a[]{main:3 c["${D}"];};`,
		"a_by_lua_block { -- it's }\n [==[ ]] } ]==] }\nb;": `main:1 a_by_lua_block[];main:3 b[];`,
	} {
		config := loadConfig(t, filepath.Join(proxytest.Files{"main": text}.Write(t), "main"), "nginx")
		if got := formatTree(config.HTTP.Children); got != expected {
			t.Errorf("%q:\n got %s\nwant %s", text, got, expected)
		}
	}
}

func TestWarningsForUnreadTraffic(t *testing.T) {
	for text, expected := range map[string]string{
		"events {}\nstream { server { proxy_pass a:1; } }":                  "main:2 no http block",
		"http { access_log /a;\n${SITES}\n}":                                "main:2 template placeholder",
		"http { access_log /a; server { location / {\ngrpc_pass a:1; } } }": "main:2 gRPC error has status 200",
	} {
		proxytest.AssertWarnings(t, proxytest.Files{"main": text}.DiscoverLogs(t, "").Warnings, expected)
	}
}

func TestIncludes(t *testing.T) {
	const expected = `a.conf:1 a[]{s:2 s[];};b.conf:1 b[]{s:2 s[];};`
	configFiles := proxytest.Files{
		"main":          "http {\ninclude mime.types;\ninclude conf.d/*.conf;\ninclude DIR/none/*;\ninclude gone.conf; }",
		"conf.d/a.conf": "a { include s; }", "conf.d/b.conf": "b { include DIR/s; }", "conf.d/.hidden.conf": "{", "s": "\ns;",
	}
	directory := configFiles.Write(t)
	if got := formatTree(loadConfig(t, filepath.Join(directory, "main"), "").HTTP.Children); got != expected {
		t.Errorf("got %s", got)
	}
	proxytest.AssertWarnings(t, configFiles.DiscoverLogs(t, "").Warnings, "main:1 no access_log", "main:4 does not exist", "main:5 gone.conf")

	if site := loadConfig(t, filepath.Join(directory, "conf.d/a.conf"), ""); !site.IsFragment || formatTree(site.HTTP.Children) != `a.conf:1 a[]{s:2 s[];};` {
		t.Errorf("a site alone: %s", formatTree(site.HTTP.Children))
	}

	copied := proxytest.Files{"main": "http { access_log off; include DIR/host/conf.d/*.conf; }", "host/conf.d/README": "", "conf.d/a.conf": ""}
	proxytest.AssertWarnings(t, copied.DiscoverLogs(t, "").Warnings, "main:1 matches nothing on this host")

	dump := "nginx: the configuration file /n/nginx.conf syntax is ok\n# configuration file /n/nginx.conf:\nhttp { include conf.d/*.conf; }\n\n" +
		"# configuration file /n/conf.d/a.conf:\na { include s; }\n\n# configuration file /n/s:\n\ns;\n\n# configuration file /n/conf.d/b.conf:\nb { include /n/s; }\n"
	config := proxytest.MustLoad(t, filepath.Join(proxytest.Files{"main": dump}.Write(t), "main"), "")
	httpBlock := config.ParsedConfig.(*nginx.Config).HTTP
	if got := formatTree(httpBlock.Children); got != expected || config.Unread != nil || httpBlock.File != "/n/nginx.conf" {
		t.Errorf("nginx -T: got %s, %v", got, config.Unread)
	}
}

func TestDuration(t *testing.T) {
	for text, expected := range map[string]time.Duration{
		"750ms": 750 * time.Millisecond, "30": 30 * time.Second, "1h 30m": 90 * time.Minute, "999999999y": 365 * 24 * time.Hour, "": -1, "1.5s": -1, "s": -1,
	} {
		if got, ok := nginx.ParseDuration(text); ok != (expected >= 0) || ok && got != expected {
			t.Errorf("%q: got %v, %v", text, got, ok)
		}
	}
}
