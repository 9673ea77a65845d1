package nginx

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"retry-exporter/internal/mitigate/driver"
	"retry-exporter/parsers/nginx/lexer"
)

// planInsertions returns the insertions for control, without their positions, or the error's text.
func planInsertions(t *testing.T, http string, includes map[string]string, control driver.Control) (lines []string) {
	t.Helper()
	directory, dump := t.TempDir(), ""
	writeFile := func(name, text string) {
		dump += "# configuration file " + filepath.Join(directory, name) + ":\n"
		if err := os.WriteFile(filepath.Join(directory, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	writeFile("nginx.conf", "events {} http { "+http+" }")
	for name, text := range includes {
		writeFile(name, text)
	}
	config, err := loadEditableConfig(dump)
	if err != nil {
		t.Fatal(err)
	}
	editor := newConfigEditor(config)
	if _, err = editor.addControl(control); err == nil {
		err = editor.buildInsertions()
	}
	if err != nil {
		return []string{strings.ReplaceAll(err.Error(), directory+"/", "")}
	}
	for _, line := range editor.describeInsertions() {
		_, text, _ := strings.Cut(line, ": ")
		lines = append(lines, text)
	}
	return lines
}

func TestMitigationEditsOnlyTheNamedOrigin(t *testing.T) {
	const pools = "upstream pay { zone pay 64k; server 192.0.2.1 max_conns=2; server 192.0.2.2; } upstream other { server 192.0.2.3; } "
	const sharedLocation = "the location at nginx.conf:1 serves other origins too, so changing it needs --all-origins"
	pay := driver.Target{Origin: "pay"}
	retriesOff, cap4 := driver.Control{Kind: driver.KindRetries, Target: pay}, driver.Control{Kind: driver.KindCap, Target: pay, Value: 4}
	for name, c := range map[string]struct {
		http     string
		includes map[string]string
		control  driver.Control
		expected []string
	}{
		"nested locations": {
			pools + "server { location /a { proxy_pass http://PAY/x; location /a/b { location /a/b/c { proxy_pass http://other; } } } location /d { proxy_pass http://other; } }", nil, retriesOff,
			[]string{"location /a: proxy_next_upstream off;", "location /a/b/c: proxy_next_upstream error timeout;"},
		},
		"a variable set for each location": {
			pools + "server { location /a { set $pool pay; include pass; } location /b { set $pool other; include pass; } }", map[string]string{"pass": "grpc_pass $pool;"}, retriesOff,
			[]string{"location /a: grpc_next_upstream off;"},
		},
		"a map":       {pools + "map $host $pool { a pay; b other; } server { location / { proxy_pass http://$pool; } }", nil, retriesOff, []string{sharedLocation}},
		"an if block": {pools + "server { location / { if ($arg_a) { proxy_pass http://other; } proxy_pass http://pay; } }", nil, retriesOff, []string{sharedLocation}},
		"a location in a shared file": {
			pools + "server { set $pool pay; include site; } server { set $pool other; include site; }", map[string]string{"site": "location / { proxy_pass http://$pool; }"}, retriesOff,
			[]string{strings.Replace(sharedLocation, "nginx.conf", "site", 1)},
		},
		"all origins": {
			pools + "map $host $pool { a pay; b other; } server { location / { proxy_pass http://$pool; } }", nil, driver.Control{Kind: driver.KindRetries},
			[]string{"location /: proxy_next_upstream off;"},
		},
		"a lower max_conns": {pools, nil, cap4, []string{"server 192.0.2.2: max_conns=4"}},
		"shared server lines": {
			"upstream pay { include servers; } upstream other { include servers; }", map[string]string{"servers": "server 192.0.2.1;"}, cap4,
			[]string{"the servers of the upstream at nginx.conf:1 serve other origins too, so changing them needs --all-origins"},
		},
		"a server name": {
			pools + "server { server_name shop.example; location / { fastcgi_pass pay; } }", nil, driver.Control{Kind: driver.KindCap, Target: driver.Target{Origin: "shop.example"}, Value: 4},
			[]string{"server 192.0.2.2: max_conns=4"},
		},
		"a server name with a shared upstream": {
			pools + "server { server_name shop.example; location / { fastcgi_pass pay; } } server { location / { fastcgi_pass pay; } }", nil,
			driver.Control{Kind: driver.KindCap, Target: driver.Target{Origin: "shop.example"}, Value: 4},
			[]string{"the servers of the upstream at nginx.conf:1 serve other origins too, so changing them needs --all-origins"},
		},
		"a host": {pools, nil, driver.Control{Kind: driver.KindHostOut, Target: pay, Host: "192.0.2.2:80"}, []string{"server 192.0.2.2: down"}},
		"the last host": {
			pools, nil, driver.Control{Kind: driver.KindHostOut, Target: driver.Target{Origin: "other"}, Host: "192.0.2.3:80"},
			[]string{"the upstream at nginx.conf:1 would have no server left"},
		},
		"inherited stale conditions": {
			pools + "proxy_cache c; proxy_cache_use_stale http_404 error timeout updating; server { location / { proxy_pass http://pay; } }", nil, driver.Control{Kind: driver.KindStale, Target: pay},
			[]string{"location /: proxy_cache_use_stale http_404 error timeout updating http_500 http_503 http_502 http_504;"},
		},
	} {
		if diff := cmp.Diff(c.expected, planInsertions(t, c.http, c.includes, c.control)); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

// scanTokens returns the tokens of text other than comments and the word "added", and the offsets at which an edit can insert.
func scanTokens(text string) (tokens []string, offsets []int, err error) {
	for l, isLua := lexer.New(text), false; ; {
		token, err := l.Next()
		switch {
		case err != nil || token.Kind == lexer.EOF:
			return tokens, offsets, err
		case token.Kind == lexer.Comment || token.Text == "added":
			continue
		case token.Kind == lexer.OpenBrace && isLua:
			if err := l.SkipLuaBlock(); err != nil {
				return nil, nil, err
			}
		case token.Kind == lexer.OpenBrace:
			offsets = append(offsets, token.Offset+1)
		case token.Kind == lexer.Semicolon && !isLua:
			offsets = append(offsets, token.Offset)
		}
		tokens, isLua = append(tokens, token.Text), token.Kind == lexer.Word && (isLua || strings.HasSuffix(token.Text, "_by_lua_block"))
	}
}

func FuzzEditsAreReversible(f *testing.F) {
	for _, text := range []string{
		"a b;\r\nc { d; } # e\r\n", "a { b 'c\nd'; }", "a { x_by_lua_block { -- it's }\n b = #c }\n }", "x_by_lua_block {\n} a; b;", "a\n;", "a; \r", "a {\n\n}\n",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		tokens, offsets, err := scanTokens(text)
		if err != nil || removeEdits(text) != text {
			return
		}
		textByOffset := map[int]string{}
		for _, offset := range offsets {
			textByOffset[offset] = " added "
		}
		edited := insertTexts(text, textByOffset)
		if got := removeEdits(edited); got != text {
			t.Errorf("%q was edited to %q, and restored to %q", text, edited, got)
		}
		if got, _, err := scanTokens(edited); err != nil || !cmp.Equal(got, tokens) {
			t.Errorf("%q was edited to %q, with the tokens %q: %v", text, edited, got, err)
		}
	})
}

func TestAnInterruptedWriteIsRepaired(t *testing.T) {
	const short, long = "server a;\nserver b;\n", "server a down; # edited\nserver b;\n"
	path := filepath.Join(t.TempDir(), "nginx.conf")
	m := &mitigator{Options: driver.Options{Saved: driver.Directory(t.TempDir())}}
	expectRepair := func(oldText, newText, found, expected string) {
		if err := os.WriteFile(path, []byte(found), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := m.Saved.WriteFile(savedJournalFile, path+"\x00"+oldText+"\x00"+newText); err != nil {
			t.Fatal(err)
		}
		err := m.finishInterruptedWrite()
		if got, _ := os.ReadFile(path); err != nil || string(got) != expected {
			t.Errorf("%q was repaired to %q, %v; expected %q", found, got, err, expected)
		}
	}
	for _, texts := range [][2]string{{short, long}, {long, short}} {
		oldText, newText := texts[0], texts[1]
		for length := range len(newText) + 1 {
			expectRepair(oldText, newText, newText[:length]+oldText[min(length, len(oldText)):], oldText)
		}
		expectRepair(oldText, newText, "server deployed;\n", "server deployed;\n")
	}
}
