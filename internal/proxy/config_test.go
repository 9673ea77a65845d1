package proxy_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"retry-exporter/internal/proxy"
	"retry-exporter/internal/proxy/proxytest"
	"retry-exporter/internal/proxyconf"
)

var samplePaths = map[string]string{
	"nginx":   "../../deploy/nginx/nginx.conf",
	"envoy":   "../../deploy/envoy/envoy.yaml",
	"varnish": "../../deploy/varnish/default.vcl",
}

func readSample(t testing.TB, proxyName string) string {
	t.Helper()
	text, err := os.ReadFile(samplePaths[proxyName])
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestDetectConfigSyntax(t *testing.T) {
	for text, expected := range map[string]string{
		"# vcl 4.1;\nuser www;\nhttp\n{\n}":                       "nginx",
		"pid a; error_log b; events {} http { }":                  "nginx",
		"location ~ ^/(?:a|b)=$ { return 204; }":                  "nginx",
		"/* http { */ vcl 4.0;":                                   "varnish",
		"clusters:\n- name: a":                                    "envoy",
		"sub vcl_recv\n{\n}":                                      "varnish",
		"# server {\nnode: {id: a}\n'static_resources': {}":       "envoy",
		`{"admin":{},"staticResources":{}}`:                       "envoy",
		"{\n\t\"configs\": [\n\t\t{\n\t\t\"@type\": \"a\"}]\n}\n": "envoy",
	} {
		if c := proxytest.MustLoad(t, filepath.Join(proxytest.Files{"main": text}.Write(t), "main"), ""); c.Proxy.Name != expected {
			t.Errorf("%q: got %s, expected %s", text, c.Proxy.Name, expected)
		}
	}
}

func TestDiscoveryIgnoresEncodingAndLineEndings(t *testing.T) {
	for proxyName := range samplePaths {
		text := readSample(t, proxyName)
		utf16Text, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		if err != nil {
			t.Fatal(err)
		}
		expected := proxytest.Files{"main": text}.DiscoverLogs(t, proxyName)
		if (len(expected.Logs) == 1) != (proxyName != "varnish") {
			t.Errorf("%s: logs %v", proxyName, expected.Logs)
		}
		for _, variant := range []string{"\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"), "\n\n" + strings.ReplaceAll(text, "\n", "\n\n"), utf16Text} {
			if diff := cmp.Diff(expected, proxytest.Files{"main": variant}.DiscoverLogs(t, "")); diff != "" {
				t.Errorf("%s %.20q:\n%s", proxyName, variant, diff)
			}
		}
	}
}

// buildExponentialIncludes returns files of which each includes the next twice.
func buildExponentialIncludes(format string) proxytest.Files {
	f := proxytest.Files{}
	for i := range 40 {
		f[fmt.Sprint(i)] = fmt.Sprintf(format, i+1, i+1)
	}
	f["main"], f["40"] = f["0"], ""
	return f
}

func TestLoadErrors(t *testing.T) {
	longSelfReference := expandTemplates(3, `set $a "$a-N`+strings.Repeat("x", 15_000)+`";`)
	exponentialAliases := "admin: &a0 " + strings.Repeat("x", 1<<16) + "\n"
	for i := range 40 {
		exponentialAliases += fmt.Sprintf("k%d: &a%d [*a%d, *a%d]\n", i, i+1, i, i)
	}
	for _, c := range []struct {
		proxyName   string
		configFiles proxytest.Files
		expected    string
	}{
		{"", proxytest.Files{}, "no such file"},
		{"", proxytest.Files{"main": " \r\n"}, "is empty"},
		{"", proxytest.Files{"main": "hello"}, "cannot detect the syntax"},
		{"", proxytest.Files{"main": "\x7fELF\x00"}, "not a text file"},
		{"", proxytest.Files{"main": "# a\rhttp {}\r"}, "CR line endings"},
		{"squid", proxytest.Files{"main": "a"}, `unknown proxy "squid"`},
		{"nginx", proxytest.Files{"main": "http {\n listen 80\n}"}, `main:2: directive "listen" does not end with ;`},
		{"nginx", proxytest.Files{"main": "http {\n server {\n}"}, "main:1: unterminated block"},
		{"nginx", proxytest.Files{"main": "events {}\n}\nhttp {}"}, "main:2: unexpected }"},
		{"nginx", proxytest.Files{"main": "a b;\n;"}, "main:2: unexpected ;"},
		{"nginx", proxytest.Files{"main": "\na 'b;\n\n"}, "main:2: unterminated string"},
		{"nginx", proxytest.Files{"main": "a_by_lua_block { --[[ } ]]"}, "main:1: unterminated Lua block"},
		{"nginx", proxytest.Files{"main": "include a;", "a": "\ninclude b;", "b": "include a;"}, "a includes itself"},
		{"nginx", proxytest.Files{"main": "include *;"}, "main includes itself"},
		{"nginx", proxytest.Files{"main": "include a;", "a": "\nb"}, "a:2: directive"},
		{"nginx", proxytest.Files{"main": strings.Repeat("a {", 1e6)}, "nested more than 100 deep"},
		{"nginx", proxytest.Files{"main": "#" + strings.Repeat("a", proxyconf.MaxBytes)}, "over 32 MiB"},
		{"nginx", buildExponentialIncludes("include %d; include %d;"), "over 200000 includes"},
		{"nginx", buildExponentialIncludes("a; b; c; include %d; include %d;"), "includes or aliases expand"},
		{"nginx", proxytest.Files{"main": "server { location / { " + longSelfReference + "\nproxy_pass http://$a; } }"}, "main:2: variables and inherited directives expand to over 32 MiB"},
		{"nginx", proxytest.Files{"main": "server { " + longSelfReference + " location / { error_page 502 $a;\nproxy_pass http://a; } }"}, "main:2: variables"},
		{"nginx", proxytest.Files{"main": "server { location / { set $a b; " + strings.Repeat("set $a $a$a;", 60) + " proxy_pass http://$a; } }"}, "main:1: variables"},
		{"nginx", proxytest.Files{"main": "map $uri $a { " + expandTemplates(40, "N N$a-"+strings.Repeat("x", 2000)+";") + " } server { location / { proxy_pass http://$a; } }"}, "main:1: variables"},
		{"nginx", proxytest.Files{"main": "server { " + strings.Repeat("mirror /a;", 3000) + strings.Repeat("location / { proxy_pass http://a; }", 3000) + "}"}, "main:1: variables"},
		{"envoy", proxytest.Files{"main": "admin:\n\ta: b"}, "main: yaml: line 2"},
		{"envoy", proxytest.Files{"main": "sources: []"}, "not an Envoy bootstrap"},
		{"envoy", proxytest.Files{"main": "# nothing"}, "not an Envoy bootstrap"},
		{"envoy", proxytest.Files{"main": "admin: &a [*a]"}, "nested more than"},
		{"envoy", proxytest.Files{"main": exponentialAliases}, "includes or aliases expand"},
		{"envoy", proxytest.Files{"main": "admin: &a [" + strings.Repeat("~,", 5000) + "]\nnode: [" + strings.Repeat("*a,", 5000) + "]"}, "includes or aliases expand"},
		{"envoy", proxytest.Files{"main": "admin: [" + strings.Repeat(",", proxyconf.MaxValues+1)}, "over 4000000 words"},
		{"varnish", buildExponentialIncludes(`include "%d"; include "%d";`), "includes or aliases expand"},
		{"varnish", proxytest.Files{"main": "sub a {\n set b = c\n}"}, "main:2: this statement does not end with ;"},
		{"varnish", proxytest.Files{"main": "sub a {\n else {} }"}, "main:2: else has no preceding if"},
		{"varnish", proxytest.Files{"main": "\nsub a { \"b\n\"; }"}, "main:2: unterminated string"},
		{"varnish", proxytest.Files{"main": "/* a"}, "unterminated comment"},
		{"varnish", proxytest.Files{"main": "sub a {"}, "unterminated block"},
		{"varnish", proxytest.Files{"main": `include "a";`, "a": `include "./a";`}, "a includes itself"},
		{"varnish", proxytest.Files{"main": strings.Repeat("{", 1000)}, "nested more than"},
	} {
		if _, err := proxytest.LoadConfig(filepath.Join(c.configFiles.Write(t), "main"), c.proxyName); err == nil || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("%s %.40q: got %v, expected %q", c.proxyName, c.configFiles["main"], err, c.expected)
		}
	}
}

func fuzzLoad(f *testing.F, proxyName string, seeds ...string) {
	for _, seed := range append(seeds, readSample(f, proxyName)) {
		f.Add(seed)
	}
	p, err := proxy.FindByName(proxyName)
	if err != nil {
		f.Fatal(err)
	}
	positionPattern := regexp.MustCompile(`^\S*main(:\d+)?[: ]|^/`)
	f.Fuzz(func(t *testing.T, text string) {
		// An empty bundle prevents includes from reading this machine's files.
		loader := proxyconf.NewLoader("main")
		loader.UseBundle(nil)
		config, err := proxy.ParseConfig(p, loader, text)
		if err != nil {
			if !positionPattern.MatchString(err.Error()) && !strings.Contains(text, "# configuration file ") {
				t.Errorf("the error names no file: %v", err)
			}
			return
		}
		seenPaths := map[string]bool{}
		for _, log := range config.DiscoverLogs(proxytest.RankByKeyword).Logs {
			if log.Path != "" && seenPaths[log.Path] {
				t.Errorf("%s is read twice", log.Path)
			}
			seenPaths[log.Path] = true
		}
	})
}

func FuzzNginx(f *testing.F) {
	fuzzLoad(f, "nginx", "a_by_lua_block { [[}]] '}' }", "# configuration file /a:\ninclude b*;\n# configuration file /b:\nserver { access_log /$a x gzip if=$b; }",
		"server { access_log syslog:server=[::1]; location / { set $a b; proxy_pass http://$a; error_page 502 /a; mirror /a; } location ~ a { access_log off; } }")
}

func FuzzEnvoy(f *testing.F) {
	fuzzLoad(f, "envoy", `{"resources":[{"@type":"a.HttpConnectionManager","accessLog":[{"typedConfig":{"path":"a","logFormat":{"jsonFormat":{"a":[1]}}}}]}]}`,
		"admin: &a {b: c}\nnode: {<<: [*a], lds_config: {path: a}} # d")
}

func FuzzVCL(f *testing.F) {
	fuzzLoad(f, "varnish", `include "a"; C{ }C sub a { if (b) { {"c"}; } elif (d) { """e"""; } }`)
}
