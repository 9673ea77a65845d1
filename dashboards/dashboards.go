// Package dashboards generates the Grafana dashboards. The JSON files beside it
// are its output for the default thresholds.
package dashboards

//go:generate go run ../cmd/retry-exporter dashboards --dir=.

import (
	"bytes"
	"encoding/json"
	"fmt"

	"retry-exporter/rules"
)

// File is one dashboard, ready for file provisioning or for import.
type File struct {
	Name string
	JSON []byte
}

// GenerateFiles returns the dashboards, in the order of the questions that they answer.
func GenerateFiles(t rules.Thresholds) ([]File, error) {
	if err := t.Validate(); err != nil {
		return nil, err
	}
	specs := []dashboardSpec{newFleetDashboard(t), newIncidentDashboard(t), newSafeguardsDashboard(t), newBaselineDashboard(t), newExporterDashboard(t)}
	files := make([]File, len(specs))
	for i, b := range specs {
		text, err := b.encodeJSON(specs)
		if err != nil {
			return nil, fmt.Errorf("generating %s: %w", b.uid, err)
		}
		files[i] = File{b.uid + ".json", text}
	}
	return files, nil
}

func (b dashboardSpec) encodeJSON(specs []dashboardSpec) ([]byte, error) {
	built, err := b.buildDashboard(specs)
	if err != nil {
		return nil, err
	}
	text, err := json.MarshalIndent(built, "", "  ")
	return append(unescapeHTML(text), '\n'), err
}

// unescapeHTML undoes the HTML escapes that the SDK's own marshallers put into
// comparisons and links.
func unescapeHTML(text []byte) []byte {
	for escape, character := range map[string]string{`\u003c`: "<", `\u003e`: ">", `\u0026`: "&"} {
		text = bytes.ReplaceAll(text, []byte(escape), []byte(character))
	}
	return text
}
