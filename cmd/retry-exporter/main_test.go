package main

import (
	"strings"
	"testing"
)

// callCommand runs a command that ends by itself, and stops the test on another exit code.
func callCommand(t *testing.T, command, stdin string, expectedCode int, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, errs strings.Builder
	if code := execute(t.Context(), append([]string{command}, args...), strings.NewReader(stdin), &out, &errs); code != expectedCode {
		t.Fatalf("%s %q exits %d, want %d\n%s%s", command, args, code, expectedCode, &out, &errs)
	}
	return out.String(), errs.String()
}
