// Package docs tests that the manual is in step with the code.
package docs

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"retry-exporter/internal/config"
	"retry-exporter/internal/proxy"
	"retry-exporter/metrics"
	"retry-exporter/parsers"
	"retry-exporter/parsers/nginx"
)

var update = flag.Bool("update", false, "rewrite the generated tables")

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func formatRow(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func formatHeader(cells ...string) string {
	return formatRow(cells...) + strings.Repeat("|---", len(cells)) + "|\n"
}

func formatCode(words ...string) string { return "`" + strings.Join(words, "`, `") + "`" }

func formatLabelCell(label string, values []string) string {
	if label == "" {
		return ""
	}
	return formatCode(label) + ": " + formatCode(values...)
}

func buildOriginMetricTable() string {
	table := formatHeader("Metric", "Type", "Further label", "Signal", "Meaning")
	for _, f := range metrics.Families {
		var values []string
		var signals parsers.Signals
		for _, s := range f.Series {
			values, signals = append(values, s.Value), signals|s.Signal
		}
		table += formatRow(formatCode(f.Name), string(f.Type), formatLabelCell(f.Label, values), formatCode(signals.Names()...), f.Help)
	}
	for _, f := range metrics.DiagnosisFamilies {
		labels := ""
		if len(f.Labels) > 0 {
			labels = formatCode(f.Labels...)
		}
		table += formatRow(formatCode(f.Name), string(metrics.TypeGauge), labels, "", f.Help)
	}
	return table
}

func buildSourceMetricTable() string {
	table := formatHeader("Metric", "Type", "Further label", "Meaning")
	for _, f := range metrics.SourceFamilies {
		label := formatLabelCell(f.Label, f.Values)
		if f.Label == metrics.LabelSignal {
			label = formatCode(f.Label)
		}
		table += formatRow(formatCode(f.Name), string(f.Type), label, f.Help)
	}
	return table
}

func buildSignalTable(t *testing.T) string {
	var formats []*proxy.Format
	addFormat := func(name, heading string, o parsers.Options) {
		f, err := proxy.CompileFormat(nil, name, o)
		if err != nil {
			t.Fatal(err)
		}
		f.Name, formats = heading, append(formats, f)
	}
	for _, p := range proxy.Registry {
		for _, preset := range p.Presets {
			addFormat(preset.Name, formatCode(preset.Name), parsers.Options{})
			last := formats[len(formats)-1]
			textVariant := formatCode(strings.TrimSuffix(preset.Name, "-json"))
			if slices.ContainsFunc(formats[:len(formats)-1], func(f *proxy.Format) bool { return f.Name == textVariant && f.Signals() == last.Signals() }) {
				formats = formats[:len(formats)-1]
			}
		}
		if p.Name == "envoy" {
			addFormat(p.Presets[0].Name, formatCode(p.Presets[0].Name)+" per attempt", parsers.Options{PerAttempt: true})
		}
	}
	headings := []string{"Signal", "Shows"}
	for _, f := range formats {
		headings = append(headings, f.Name)
	}
	table := formatHeader(headings...)
	for signal := range parsers.AllSignals.All() {
		cells := []string{formatCode(signal.Name()), signal.Description()}
		for _, f := range formats {
			switch {
			case f.Signals().Has(signal):
				cells = append(cells, "●")
			case f.Proxy.Signals.Has(signal):
				cells = append(cells, "○")
			default:
				cells = append(cells, "")
			}
		}
		table += formatRow(cells...)
	}
	return table
}

func TestGeneratedTables(t *testing.T) {
	checkTable := func(path, name, table string) {
		t.Helper()
		start, end := fmt.Sprintf("<!-- generated: %s -->\n", name), "<!-- end -->"
		before, rest, _ := strings.Cut(readFile(t, path), start)
		old, after, found := strings.Cut(rest, end)
		switch {
		case !found:
			t.Errorf("%s has no place for the table %q", path, name)
		case *update:
			if err := os.WriteFile(path, []byte(before+start+table+end+after), 0o644); err != nil {
				t.Fatal(err)
			}
		case old != table:
			t.Errorf("the table %q in %s has drifted: run make generate", name, path)
		}
	}
	checkTable("metrics.md", "origin metrics", buildOriginMetricTable())
	checkTable("metrics.md", "own metrics", buildSourceMetricTable())
	checkTable("signals.md", "signals", buildSignalTable(t))
}

func TestNginxFormatsAreThePresets(t *testing.T) {
	for _, format := range []string{nginx.RecommendedText, nginx.RecommendedJSON} {
		if !strings.Contains(readFile(t, "nginx.md"), "'"+format+"';") {
			t.Errorf("nginx.md lacks %s", format)
		}
	}
}

func TestTheExampleConfigLoads(t *testing.T) {
	var example string
	for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(readFile(t, "configuration.md"), -1) {
		example += block[1]
	}
	path := filepath.Join(t.TempDir(), "config.yml")
	if err := os.WriteFile(path, []byte(example), 0o644); err != nil {
		t.Fatal(err)
	}
	if resolved, err := config.Load(path); err != nil || len(resolved.Specs) != 2 || resolved.Specs[0].Origins == nil {
		t.Errorf("%d sources, %v", len(resolved.Specs), err)
	}
}

var (
	localLink = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notInSlug = regexp.MustCompile(`[^\w -]`)
)

func TestLocalLinksResolve(t *testing.T) {
	pages, _ := filepath.Glob("*.md")
	for _, page := range append(pages, "../README.md") {
		for _, link := range localLink.FindAllStringSubmatch(readFile(t, page), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if link[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(readFile(t, target), -1), func(h []string) bool {
				return strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == link[2]
			}) {
				t.Errorf("%s: %s has no heading for #%s", page, target, link[2])
			}
		}
	}
}
