// Package config reads the YAML file, and resolves it or the command line's
// source into pipeline specs.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"retry-exporter/internal/pipeline"
	"retry-exporter/internal/proxyconf"
	"retry-exporter/metrics"
)

// maxFileSize is the size limit of the config file, in bytes.
const maxFileSize = 1 << 20

// File is the YAML config.
type File struct {
	// Labels are added to every source's metrics.
	Labels  map[string]string `yaml:"labels"`
	Limits  metrics.Limits    `yaml:"limits"`
	Sources []Source          `yaml:"sources"`
	// Origins name, merge and label the origins of every source.
	Origins []metrics.ListedOrigin `yaml:"origins"`
	// UnlistedOrigins is "keep", or "other" to count them under _other.
	UnlistedOrigins string `yaml:"unlisted_origins"`
}

// Resolved is a config that is ready to run.
type Resolved struct {
	Specs []pipeline.Spec
	// Warnings report settings in the proxies' configs that bias the metrics.
	Warnings []proxyconf.Warning
}

// Load reads and resolves a config file. Paths in it are relative to the file.
func Load(path string) (Resolved, error) {
	file, err := os.Open(path)
	if err != nil {
		return Resolved{}, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return Resolved{}, err
	}
	f, err := parseYAML(text)
	if err != nil {
		return Resolved{}, fmt.Errorf("%s: %w", path, err)
	}
	for i := range f.Sources {
		f.Sources[i].resolvePaths(filepath.Dir(path))
	}
	resolved, err := f.Resolve()
	if err != nil {
		return Resolved{}, fmt.Errorf("%s: %w", path, err)
	}
	return resolved, nil
}

var unknownFieldPattern = regexp.MustCompile(`field (.+) not found in type \S+`)

func parseYAML(text []byte) (*File, error) {
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("the file is larger than %d MiB", maxFileSize>>20)
	}
	f := &File{Limits: metrics.DefaultLimits}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	var typeErr *yaml.TypeError
	switch err := decoder.Decode(f); {
	case errors.As(err, &typeErr):
		return nil, errors.New(unknownFieldPattern.ReplaceAllString(strings.Join(typeErr.Errors, "; "), `unknown key "$1"`))
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	}
	var nextDocument yaml.Node
	if decoder.Decode(&nextDocument) == nil && len(nextDocument.Content) > 0 && nextDocument.Content[0].Tag != "!!null" {
		return nil, fmt.Errorf("line %d: a second document, which would be ignored: list every source in the first", nextDocument.Line)
	}
	return f, nil
}

// Resolve validates the config, reads the proxies' configs and compiles the formats.
func (f *File) Resolve() (Resolved, error) {
	if len(f.Sources) == 0 {
		return Resolved{}, errors.New("sources: at least one is needed")
	}
	// An equal series limit for each source keeps one source's cardinality from affecting another.
	limits := f.Limits
	limits.Series /= len(f.Sources)
	if err := validateLimits(limits, len(f.Sources)); err != nil {
		return Resolved{}, err
	}
	origins, err := f.compileOrigins()
	if err != nil {
		return Resolved{}, err
	}
	var r Resolved
	for i, s := range f.Sources {
		labels := map[string]string{}
		maps.Copy(labels, f.Labels)
		maps.Copy(labels, s.Labels)
		s.Labels = labels
		spec, warnings, err := s.buildSpec()
		if err == nil {
			err = validateUniqueSource(spec, r.Specs, len(f.Sources))
		}
		if err != nil {
			if len(f.Sources) > 1 {
				err = fmt.Errorf("source %d: %w", i+1, err)
			}
			return Resolved{}, err
		}
		spec.Limits, spec.Origins = limits, origins
		r.Specs, r.Warnings = append(r.Specs, spec), append(r.Warnings, warnings...)
	}
	return r, nil
}
