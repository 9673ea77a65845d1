package pipeline

import (
	"path/filepath"
	"regexp"

	"retry-exporter/metrics"
	"retry-exporter/parsers"
)

// generatedCharacters are those of the suffixes that Kubernetes generates.
const generatedCharacters = `[bcdfghj-np-tv-xz24-9]`

var (
	// The kubelet writes NAMESPACE_POD_UID/CONTAINER/N.log, and links POD_NAMESPACE_CONTAINER-ID.log to it.
	podLogPattern       = regexp.MustCompile(`/(?P<namespace>[a-z0-9-]+)_(?P<pod>[a-z0-9.-]+)_[\w-]+/[a-z0-9-]+/\d+\.log[^/]*$`)
	containerLogPattern = regexp.MustCompile(`/(?P<pod>[a-z0-9.-]+)_(?P<namespace>[a-z0-9-]+)_[a-z0-9-]+-[0-9a-f]{64}\.log$`)

	podSuffixPattern = regexp.MustCompile(`-(?:` +
		`(?:` + generatedCharacters + `{6,10}|[0-9a-f]{4,10})-[a-z0-9]{5}` + // a Deployment's or a CronJob's
		`|` + generatedCharacters + `{5,15}` + // a DaemonSet's or a Job's, or a Deployment's in a truncated name
		`|\d+` + // a StatefulSet's
		`)$`)
)

// FindWorkload returns the workload whose container writes the log at path, or the zero value if
// path is not one of the kubelet's.
func FindWorkload(path string) parsers.Workload {
	if absolutePath, err := filepath.Abs(path); err == nil {
		path = absolutePath
	}
	for _, pattern := range []*regexp.Regexp{podLogPattern, containerLogPattern} {
		if match := pattern.FindStringSubmatch(path); match != nil {
			pod := match[pattern.SubexpIndex("pod")]
			return parsers.Workload{Namespace: match[pattern.SubexpIndex("namespace")], Name: podSuffixPattern.ReplaceAllString(pod, "")}
		}
	}
	return parsers.Workload{}
}

// workloadState attributes the records of one stream to the workload that logged them.
type workloadState struct {
	parsers.Workload
	// seriesKey is the value of [parsers.Record.WorkloadKey].
	seriesKey  string
	originName []byte
}

// newWorkloadState gives a replay no series for each workload, since a report is by origin.
func newWorkloadState(path string, isReplay bool) workloadState {
	w := workloadState{Workload: FindWorkload(path)}
	if w.Name != "" && !isReplay {
		w.seriesKey = metrics.FormatWorkloadKey(w.Workload)
	}
	return w
}

// qualifyRecord sets the workload of r, and adds it to the name of an inbound origin of mesh, which
// may be nil.
func (w *workloadState) qualifyRecord(r *parsers.Record, mesh parsers.Mesh) {
	if r.WorkloadKey = w.seriesKey; w.Name != "" && mesh != nil && mesh.IsInbound(r.Origin) {
		w.originName = mesh.AppendInboundName(w.originName[:0], r.Origin, w.Workload)
		r.Origin = w.originName
	}
}
