package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/prometheus/common/model"

	"retry-exporter/internal/pipeline"
	"retry-exporter/metrics"
	"retry-exporter/metrics/glob"
	"retry-exporter/parsers"
)

// maxRoutes limits the patterns that each line is matched against.
const maxRoutes = 100

func validateLimits(sourceLimits metrics.Limits, sourceCount int) error {
	// One origin and _other must fit.
	switch minSeries := 2 * metrics.SeriesPerOrigin(parsers.AllSignals); {
	case sourceLimits.Origins < 1:
		return errors.New("limits.origins: must be 1 or more")
	case sourceLimits.Series < minSeries:
		return fmt.Errorf("limits.series: must be %d or more, which is %d for each source", minSeries*sourceCount, minSeries)
	case sourceLimits.IdleExpiry < time.Minute:
		return errors.New("limits.idle_expiry: must be 1m or more")
	}
	return nil
}

func validateLabels(labels map[string]string) error {
	reservedNames := []string{metrics.LabelSource, metrics.LabelOrigin, metrics.LabelRoute, metrics.LabelSignal, metrics.LabelLimit, metrics.LabelEscalatedFrom,
		metrics.LabelMissingField, model.BucketLabel, model.QuantileLabel, model.JobLabel, model.InstanceLabel, "severity", model.AlertNameLabel}
	for _, f := range metrics.Families {
		reservedNames = append(reservedNames, f.Label)
	}
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		switch {
		case !model.LegacyValidation.IsValidLabelName(name) || strings.HasPrefix(name, model.ReservedLabelPrefix):
			return fmt.Errorf("labels: %q is not a label name: use letters, digits and _, and start with a letter", name)
		case slices.Contains(reservedNames, name):
			return fmt.Errorf("labels: %q is set by the exporter, its rules or Prometheus: choose another name", name)
		case labels[name] == "" || !utf8.ValidString(labels[name]):
			return fmt.Errorf("labels: %s needs a value in UTF-8", name)
		}
	}
	return nil
}

func validateRoutes(routes []metrics.Route) error {
	if len(routes) > maxRoutes {
		return fmt.Errorf("routes: there are %d, and the maximum is %d", len(routes), maxRoutes)
	}
	for i, r := range routes {
		if r.Name == "" || !utf8.ValidString(r.Name) {
			return fmt.Errorf("routes: entry %d needs a name", i+1)
		}
		if !strings.HasPrefix(r.Pattern, "/") {
			return fmt.Errorf("routes: %s: pattern %q is not a glob that starts with /, such as /cart/**", r.Name, r.Pattern)
		}
		if err := glob.Validate(r.Pattern); err != nil {
			return fmt.Errorf("routes: %s: pattern %q: %w", r.Name, r.Pattern, err)
		}
	}
	return nil
}

// validateUniqueSource rejects a spec that shares its name or a log with one of earlierSpecs.
func validateUniqueSource(spec pipeline.Spec, earlierSpecs []pipeline.Spec, sourceCount int) error {
	if spec.Name == "" && sourceCount > 1 {
		return errors.New("it needs a name or a proxy, to distinguish it from the other sources")
	}
	if !utf8.ValidString(spec.Name) {
		return errors.New("the name is not UTF-8")
	}
	for i, other := range earlierSpecs {
		if other.Name == spec.Name {
			return fmt.Errorf("source %d is also named %q: set a unique name for each", i+1, spec.Name)
		}
		for _, address := range spec.Addresses() {
			if slices.Contains(other.Addresses(), address) {
				return fmt.Errorf("source %d reads %s too, so its requests would be counted twice", i+1, address)
			}
		}
	}
	return nil
}
