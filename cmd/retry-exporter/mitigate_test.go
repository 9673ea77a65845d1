package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestMitigateRejectsUsageErrors(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	for args, expected := range map[string]string{
		"":                                   "required argument 'step'",
		"stop":                               `"stop" is not a step`,
		"retries-off":                        "retries-off needs --origin=NAME, or --all-origins",
		"run --cap=8 --apply":                "run needs --origin=NAME, or --all-origins",
		"cap --origin=a --all-origins":       "not both",
		"cap --origin=a":                     "cap needs --cap=N, since the healthy concurrency is unknown",
		"cap --origin=a --cap=0":             "--cap is 0, expected 1 to",
		"cap --origin=a --cap=1+1":           "1+1",
		"cap --origin=a --cap=1 --host=b":    "--host applies only to",
		"host-out --origin=a":                "host-out needs --host",
		"restore --for=soon":                 "soon",
		"restore --for=0s":                   "must be positive",
		"restore --apply=no":                 "unexpected no",
		"run --origin=a --cap=1 --hold=20m":  "--hold must be shorter than --for",
		"retries-off serve-stale --origin=a": "unexpected serve-stale",
	} {
		var output strings.Builder
		options := []string{"mitigate", "--proxy=envoy", "--admin=" + server.URL, "--metrics=" + server.URL, "--state-dir=" + t.TempDir()}
		if code := execute(t.Context(), append(options, strings.Fields(args)...), nil, &output, &output); code != 2 || !strings.Contains(output.String(), expected) {
			t.Errorf("mitigate %s: got exit code %d and %q, expected 2 and %q", args, code, &output, expected)
		}
	}
}
