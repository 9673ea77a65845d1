package config

import (
	"fmt"
	"os"

	"retry-exporter/metrics"
)

// LoadListedOrigins reads only the origins block of a config file, so the logs need not exist.
func LoadListedOrigins(path string) ([]metrics.ListedOrigin, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	f, err := parseYAML(text)
	if err == nil {
		_, err = f.compileOrigins()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return f.Origins, nil
}
