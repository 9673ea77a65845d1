package metrics

import (
	"strings"

	"retry-exporter/parsers"
)

// workloadSeparator joins a route and a workload in the key of an origin's series.
const workloadSeparator = "\x00"

// FormatWorkloadKey returns the [parsers.Record.WorkloadKey] of w.
func FormatWorkloadKey(w parsers.Workload) string {
	return workloadSeparator + w.Namespace + workloadSeparator + w.Name
}

// joinSeriesKey returns the key of the series for a route and a workload, of which either may be empty.
func (a *Aggregator) joinSeriesKey(route, workloadKey string) string {
	if route == "" || workloadKey == "" {
		return route + workloadKey // This does not allocate.
	}
	key, isCached := a.seriesKeys[[2]string{route, workloadKey}]
	if !isCached {
		if a.seriesKeys == nil || len(a.seriesKeys) >= maxResolvedNames {
			a.seriesKeys = map[[2]string]string{}
		}
		key = route + workloadKey
		a.seriesKeys[[2]string{route, workloadKey}] = key
	}
	return key
}

func splitSeriesKey(key string) (route string, w parsers.Workload) {
	route, workload, _ := strings.Cut(key, workloadSeparator)
	w.Namespace, w.Name, _ = strings.Cut(workload, workloadSeparator)
	return route, w
}
