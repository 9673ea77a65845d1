package proxy_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"retry-exporter/internal/proxy"
	"retry-exporter/parsers"
)

// FuzzDetectBlock checks that detection leaves a block unchanged, and that an inferred format can
// be passed to --format and found again from its reference.
func FuzzDetectBlock(f *testing.F) {
	paths, _ := filepath.Glob("../../testdata/faults/logs/*/*.*")
	casePaths, _ := filepath.Glob("../../testdata/cases/*/*/access.log")
	for _, path := range append(paths, casePaths...) {
		if text, err := os.ReadFile(path); err != nil {
			f.Fatal(err)
		} else if filepath.Base(path) != "case.json" {
			lines := slices.Collect(bytes.Lines(text))
			f.Add(bytes.Join(lines[:min(len(lines), 3)], nil))
		}
	}
	detector := proxy.NewDetector(nil, parsers.Options{})
	f.Fuzz(func(t *testing.T, block []byte) {
		original := bytes.Clone(block)
		format, err := detector.DetectBlock(block)
		if !bytes.Equal(block, original) {
			t.Fatal("the block was modified")
		}
		if err != nil || !format.IsInferred() {
			return
		}
		if stated, err := proxy.CompileFormat(format.Proxy, format.Text, parsers.Options{}); err != nil || stated.Signals() != format.Signals() {
			t.Errorf("%s: got %+v, %v", format.FormatFlag(), stated, err)
		}
		if found := detector.FindFormat(format.Reference()); found == nil || found.Key() != format.Key() {
			t.Errorf("%s: found %+v", format.Reference(), found)
		}
	})
}
