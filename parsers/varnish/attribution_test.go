package varnish_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"retry-exporter/parsers"
	"retry-exporter/parsers/varnish"
)

func TestAttemptsHaveHostPathAndClient(t *testing.T) {
	failure := formatFailedFetchLine(2, 1, "fetch", "backend app0: fail errno 111 (Connection refused)", "link=retry;path=/a")
	retry, client := formatFetchLine(3, 2, "retry", 200, "path=/a"), formatClientLine(1, 0, "rxreq", 200, "path=/a")
	expected := []string{"app0 /a 192.0.2.7", "app1 /a 192.0.2.7"}
	const header = ` "203.0.113.1, 192.0.2.7"`
	withoutHost := strings.NewReplacer("shop.example", "-")
	for name, c := range map[string]struct {
		format          string
		lines, expected []string
	}{
		"X-Forwarded-For":       {varnish.RetryFormat + ` "%{X-Forwarded-For}i"`, []string{failure + header, retry + header, client + ` "203.0.113.1"`}, expected},
		"%h, client line first": {varnish.RetryFormat + " %h", []string{client + " 192.0.2.7", failure + " -", retry + " 10.0.0.1"}, expected},
		"%h, attempts that wait for the origin": {varnish.RetryFormat + " %h",
			[]string{withoutHost.Replace(failure) + " -", withoutHost.Replace(retry) + " 10.0.0.1", client + " 192.0.2.7"}, expected},
		"%h, attempts already emitted": {varnish.RetryFormat + " %h",
			[]string{failure + " -", retry + " 10.0.0.1", client + " 192.0.2.7"}, []string{"app0 /a ", "app1 /a "}},
		"varnishlog": {varnish.LogFormat, []string{
			formatLogGroup(2, "Begin bereq 1 fetch", "BereqURL /a", "BereqHeader Host: shop.example", "BereqHeader X-Forwarded-For: 203.0.113.1, 192.0.2.7", backendOpenNew, "BerespStatus 200"),
			formatLogGroup(4, "Begin bereq 3 fetch", "BereqURL /b", "BereqHeader Host: shop.example", backendOpenNew, "BerespStatus 200"),
		}, []string{"app1 /a 192.0.2.7", "app1 /b "}},
	} {
		var attempts []string
		f := mustCompile(t, c.format, parsers.Options{})
		s := &testStream{t: t, decoder: f.NewDecoder(), Joiner: f.NewJoiner(func(r *parsers.Record) {
			for _, a := range r.Attempts {
				attempts = append(attempts, fmt.Sprintf("%s %s %s", a.Host, r.Path, r.Client))
			}
		})}
		s.feedLines(c.lines...).Flush()
		if !slices.Equal(attempts, c.expected) {
			t.Errorf("%s: attempts are %q, expected %q", name, attempts, c.expected)
		}
	}
}
