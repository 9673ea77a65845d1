package varnish

import (
	"fmt"
	"slices"
	"testing"

	"retry-exporter/internal/mitigate/driver"
)

func buildListing(files ...string) (listing string) {
	for i, text := range files {
		listing += fmt.Sprintf("// VCL.SHOW %d %d /etc/varnish/%[1]d.vcl\n%[3]s\n", i, len(text), text)
	}
	return listing + "// VCL.SHOW 9 0 <builtin>\n"
}

const routingVCL = `vcl 4.1;
backend a { .host = "a"; } backend b { .host = "b"; } backend c { .host = "c"; } backend d { .host = "d"; }
sub vcl_init {
    new two = directors.round_robin(); two.add_backend(a); two.add_backend(b);
    new three = directors.random(); three.add_backend(two.backend(), 1); three.add_backend(c, 1);
    new hashed = directors.hash(); hashed.add_backend(c, 1);
}
sub route_paths { if (req.url ~ "^/d") { set req.backend_hint = d; } }
sub vcl_recv {
    set req.backend_hint = three.backend();
    if (req.http.Host == "two.example" || req.http.host ~ "(?i)^www\.two\.") { set req.backend_hint = two.backend(); return (hash); }
    elsif (req.http.host != "three.example") { call route_paths; }
}`

func TestCountBackendsFollowsTheRouting(t *testing.T) {
	source, err := parseListing("boot", buildListing(routingVCL))
	if err != nil {
		t.Fatal(err)
	}
	for origin, expected := range map[string]int{"two.example": 2, "www.two.example": 2, "three.example": 3, "other.example": 1, "two": 2, "three": 3} {
		if got := source.countBackends(driver.Target{Origin: origin}); got != expected {
			t.Errorf("%s has %d backends, expected %d", origin, got, expected)
		}
	}
	// A client can send a director's name as its Host header.
	if source.isPoolTarget(driver.Target{Origin: "two", IsLogged: true}) {
		t.Error("a logged origin selects a director, though the VCL logs no pool")
	}
	if got := source.listBackendValues(driver.Target{Origin: "three"}); !slices.Equal(got, []string{"three", "a", "b"}) {
		t.Errorf("three is identified by %q, expected itself and the members that hashed lacks", got)
	}
	if source.checkSupport(driver.Control{Kind: driver.KindRetries, Target: driver.Target{Origin: "hashed"}}) == nil {
		t.Error("a director that resolves to a shared backend was accepted")
	}
	if got := source.listSiblings("a_retry_exporter_0"); len(got) != 1 || got[0] != "b" {
		t.Errorf("the siblings of a are %q, expected only b, which is in both of its directors", got)
	}
}

func FuzzListing(f *testing.F) {
	f.Add(buildListing(routingVCL))
	f.Add(buildListing(`vcl 4.1; include "1.vcl"; include +glob "/etc/varnish/*.vcl";`, `backend a { .max_connections = 9; }`, `sub vcl_backend_fetch { return (fetch); }`))
	f.Fuzz(func(t *testing.T, listing string) {
		source, err := parseListing("boot", listing)
		if err != nil {
			return
		}
		target := driver.Target{Origin: "two.example"}
		text := source.buildCopy(driver.Controls{{Kind: driver.KindCap, Value: 8}, {Kind: driver.KindCap, Target: target, Value: 4}, {Kind: driver.KindStale, Target: target}})
		if len(text) <= len(source.text) || source.countBackends(target) < 1 {
			t.Errorf("the copy of %q is %q", source.text, text)
		}
	})
}
