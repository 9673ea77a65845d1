package nginx_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"retry-exporter/internal/proxy/proxytest"
	"retry-exporter/internal/proxyconf"
)

// buildHTTPConfig puts text on line 2 of an http block. APP expands to a proxying location.
func buildHTTPConfig(text string) proxytest.Files {
	return proxytest.Files{"main": "http { log_format rich '$rich'; log_format broken '$broken';\n" +
		strings.ReplaceAll(text, "APP", "location / { proxy_pass http://app; }") + "}"}
}

func TestNginxLogs(t *testing.T) {
	for _, testCase := range []struct {
		name, config, paths string
		warnings            []string
	}{
		{"the higher rank of two", "access_log /a; access_log /b rich; server { APP }", `"/b"`, nil},
		{"one for each server", "access_log /a; server { APP } server { access_log /b; APP }", `"/a" "/b"`, nil},
		{"higher-ranked logs that cover a common one",
			"server { access_log /all; access_log /a rich; APP } server { access_log /all; access_log /b rich; APP }", `"/a" "/b"`, nil},
		{"the common one of equal logs", "access_log /all; server { APP } server { access_log /a; access_log /all; APP }", `"/all"`, nil},
		{"retries before a site that has none", "access_log /all; server { APP }\nserver { access_log /all; access_log /a rich; APP }",
			`"/a"`, []string{"main:2 not counted"}},
		{"proxied before static", "access_log /all; server { APP }\nserver { access_log /all; access_log /a rich; }", `"/all"`, nil},
		{"a location replaces its server's logs", "server { access_log /a; location /b { access_log /b; proxy_pass http://app; } }", `"/a" "/b"`, nil},
		{"a format that cannot be read", "access_log /a broken; server { APP }\nserver { access_log /b broken; access_log /c; APP }",
			`"/c"`, []string{"main:2 cannot be read"}},
		{"two formats in one file", "access_log /a;\naccess_log /a rich; server { APP }", `"/a"`, []string{"main:2 will not parse"}},
		{"one file twice", "access_log /a;\naccess_log /a; server { APP }", `"/a"`, []string{"main:3 counted twice"}},
		{"variables", "access_log /l/$host-${a}$b.log; server { APP }", `"/l/*-*.log"`, nil},
		{"a pattern that matches another log", "access_log /l/$host.log; server { APP } server { access_log /l/a.log; APP }", `"/l/*.log"`, nil},
		{"a pattern that would count twice", "access_log /l/$host.log; access_log /l/all.log; server { APP }", `"/l/all.log"`, nil},
		{"a literal path with glob characters", "access_log /l/[a].log; server { APP }", `"/l/\\[a].log"`, nil},
		{"a fully variable path", "access_log $path; server { APP }", `""`, nil},
		{"stdout", "access_log /dev/stdout rich; access_log /a; server { APP }", `""`, nil},
		{"a file before an equal stdout", "access_log /proc/1/fd/1; access_log /a; server { APP }", `"/a"`, nil},
		{"syslog", "access_log syslog:tag=a,server=localhost; server { APP } server { access_log syslog:server=[::1]:5140; APP }",
			`"udp://127.0.0.1:514" "udp://[::1]:5140"`, nil},
		{"syslog on a socket", "access_log syslog:server=unix:/run/r.sock,nohostname; server { APP }", `"unix:///run/r.sock"`, nil},
		{"the system's syslog", "access_log syslog:server=unix:/dev/log; server { APP }", `""`, nil},
		{"syslog elsewhere", "access_log syslog:server=192.0.2.1:514; server { APP }", `""`, nil},
		{"relative", "access_log logs/a.log; server { APP }", `"DIR/logs/a.log"`, []string{"main:2 prefix"}},
		{"the default log", "server { APP }", `""`, []string{"main:1 no access_log"}},
		{"the default log in part", "server { APP } server { access_log /a; APP }", `"/a"`, []string{"main:1 default log"}},
		{"the default log for a redirect", "server { return 301 /; } server { access_log /a; APP }", `"/a"`, nil},
		{"no server yet", "access_log /a;", `"/a"`, nil},
		{"servers that were not read", "access_log /a; include gone; server { access_log /b; APP }", `"/a" "/b"`, []string{"main:2 cannot read"}},
		{"stream", "access_log /a; server { APP } } stream { access_log /b rich; server { proxy_pass a:1; }", `"/a"`, nil},
		{"off", "access_log /a; server {}\nserver { access_log off; access_log /b; APP }", `"/a"`, []string{"main:3 not logged"}},
		{"off where nothing is proxied", "access_log /a; server { APP location /ping { access_log off; } }", `"/a"`, nil},
		{"/dev/null", "access_log /dev/null rich; access_log /a; server { APP }", `"/a"`, nil},
		{"a filter by path", "map $uri $keep { default 1; } access_log /a; access_log /b rich if=$keep; server { APP }", `"/b"`, []string{"main:2 if=$keep"}},
		{"a filter by status", "map $status $bad { default 1; } access_log /a; access_log /b rich if=$bad; server { APP }", `"/a"`, nil},
		{"a sample", "split_clients $uri $s { 1% 1; } map $uri $keep { default $s; } access_log /b rich if=$keep; server { APP }", `"/b"`, []string{"main:2 biased"}},
		{"gzip", "access_log /a rich gzip=3; server { APP }", `"/a"`, []string{"main:2 gzip"}},
		{"plain before gzip", "access_log /a rich gzip; access_log /b; server { APP }", `"/b"`, nil},
		{"a buffer", "access_log /a rich buffer=32k; server { APP }\nserver { access_log /b rich buffer=32k flush=1m; APP }", `"/a" "/b"`, []string{"main:2 to fill", "main:3 for 1m"}},
		{"a short buffer", "access_log /a rich buffer=32k flush=5s; server { APP }", `"/a"`, nil},
		{"a format that was not read", "access_log /a other; server { APP }", `"/a"`, []string{"main:2 detected"}},
		{"an error page", "access_log /a; error_page 502 =200 /e/50x.html?a; server { APP location /e/ { access_log /a; }\nlocation ~ html$ { access_log off; } }",
			`"/a"`, []string{"main:3 error page"}},
		{"an error page that is logged", "access_log /a; error_page 502 /e/50x.html; server { APP location ^~ /e/ {} location ~ html$ { access_log off; } }", `"/a"`, nil},
		{"subrequests", "access_log /a; proxy_cache c;\nproxy_cache_background_update on;\nslice 1m;\nmirror /m;\nauth_request /local; server { APP location /local {} }",
			`"/a"`, []string{"main:3 background", "main:4 slice", "main:5 mirror"}},
		{"logged subrequests", "access_log /a; log_subrequest on; proxy_cache c; proxy_cache_background_update on; server { APP }", `"/a"`, nil},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			discovery := buildHTTPConfig(testCase.config).DiscoverLogs(t, "nginx")
			if got := proxytest.JoinPaths(discovery.Logs); got != testCase.paths {
				t.Errorf("got %s, expected %s", got, testCase.paths)
			}
			proxytest.AssertWarnings(t, discovery.Warnings, testCase.warnings...)
		})
	}
}

func TestNginxFormat(t *testing.T) {
	discovery := buildHTTPConfig(`log_format j escape=json '{"a":"$a",'`+"\n"+`"'b\\\t" $c; access_log /a j; server {} server { access_log /b; }`).DiscoverLogs(t, "nginx")
	expected := []proxyconf.Log{{Path: "/a", Format: `log_format j escape=json '{"a":"$a",' '\'b\\\t' '$c';`}, {Path: "/b", Format: "combined"}}
	if diff := cmp.Diff(expected, discovery.Logs); diff != "" {
		t.Error(diff)
	}
}

func TestNginxPathsOnDisk(t *testing.T) {
	directory := proxytest.Files{"conf/nginx.conf": "http { access_log logs/a.log; server {} server { access_log DIR/out.log; } }", "logs/a.log": ""}.Write(t)
	if err := os.Symlink("/dev/stdout", filepath.Join(directory, "out.log")); err != nil {
		t.Fatal(err)
	}
	discovery := proxytest.MustLoad(t, filepath.Join(directory, "conf/nginx.conf"), "").DiscoverLogs(proxytest.RankByKeyword)
	if got, expected := proxytest.JoinPaths(discovery.Logs), fmt.Sprintf(`"%s/logs/a.log" ""`, directory); got != expected || discovery.Warnings != nil {
		t.Errorf("got %s, expected %s; warnings %v", got, expected, discovery.Warnings)
	}
}

// For any assignment of logs to servers, no server is read twice, and an unread server has no log
// that could also be selected.
func TestNoRequestIsCountedTwice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		var config string
		servers := make([][]string, 1+random.IntN(6))
		for i := range servers {
			config += "server { APP "
			for _, n := range random.Perm(6)[:1+random.IntN(3)] {
				servers[i] = append(servers[i], fmt.Sprint("/", n))
				config += fmt.Sprintf("access_log /%d %s; ", n, []string{"combined", "rich"}[n%2])
			}
			config += "}\n"
		}
		discovery := buildHTTPConfig(config).DiscoverLogs(t, "nginx")
		countReads := func(server []string) int {
			return len(slices.DeleteFunc(slices.Clone(discovery.Logs), func(l proxyconf.Log) bool { return !slices.Contains(server, l.Path) }))
		}
		for i, server := range servers {
			hasWarning := slices.ContainsFunc(discovery.Warnings, func(w proxyconf.Warning) bool { return w.Line == i+2 })
			if countReads(server) > 1 || hasWarning != (countReads(server) == 0) {
				t.Fatalf("server %d is read %d times, warned %v:\n%s", i, countReads(server), hasWarning, config)
			}
			for _, log := range server {
				if !slices.ContainsFunc(servers, func(other []string) bool { return slices.Contains(other, log) && countReads(other) > 0 }) {
					t.Fatalf("%s could be read too:\n%s", log, config)
				}
			}
		}
	}
}

func TestNginxPools(t *testing.T) {
	discovery := buildHTTPConfig(`upstream Shop { server 192.0.2.1; server [2001:DB8:0::1]:81 backup; server unix:/run/a.sock; server 192.0.2.9:80; server shop.example; }
		upstream api { server localhost:90; server 192.0.2.9; }
		server {
			location /a { proxy_pass http://shop/a/; }
			location /b { proxy_pass http://192.0.2.2:80/; }
			location /c { proxy_pass https://192.0.2.3; }
			location /d { proxy_pass http://192.0.2.4:8080$request_uri; }
			location /e { proxy_pass http://unix:/run/b.sock:/uri; }
			location /f { fastcgi_pass 192.0.2.5:9000; }
			location /g { proxy_pass http://$host; }
		}`).DiscoverLogs(t, "nginx")
	expected := map[string]string{
		"192.0.2.1:80": "shop", "[2001:db8::1]:81": "shop", "unix:/run/a.sock": "shop", "127.0.0.1:90": "api", "[::1]:90": "api",
		"192.0.2.2:80": "192.0.2.2", "192.0.2.3:443": "192.0.2.3", "192.0.2.4:8080": "192.0.2.4:8080",
		"unix:/run/b.sock": "unix:/run/b.sock", "192.0.2.5:9000": "192.0.2.5:9000",
	}
	if diff := cmp.Diff(expected, discovery.Pools); diff != "" {
		t.Error(diff)
	}
}
