package analysis

import (
	"cmp"
	"slices"

	"retry-exporter/internal/proxy"
	"retry-exporter/internal/replay"
	"retry-exporter/metrics"
	"retry-exporter/parsers"
)

// addFiles adds files to the result, and returns the union of their signals.
func (r *Result) addFiles(files []replay.FileResult) (signals parsers.Signals) {
	var missingFromAny parsers.Signals
	isNoted := map[string]bool{}
	addNoteOnce := func(file, note string) {
		if note != "" && !isNoted[note] {
			isNoted[note] = true
			r.addNote("%s: %s", file, note)
		}
	}
	for _, f := range files {
		if f.CopyOf != "" {
			r.addNote("%s was left out, since it is a copy of %s.", f.Name, f.CopyOf)
			continue
		}
		if f.SameContentAs != "" {
			r.addNote("%s repeats the lines of %s, and both were counted.", f.Name, f.SameContentAs)
		}
		file := File{Name: f.Name, Lines: f.Lines, Unparsed: f.Unparsed}
		if f.Err != nil {
			file.Error = f.Err.Error()
			r.addNote("This report is incomplete. %s.", f.Err)
		}
		if f.Format != nil && (f.Lines == 0 || f.Lines > f.Unparsed) {
			file.Format, signals, missingFromAny = f.Format.Name, signals|f.Signals, missingFromAny|f.MissingSignals
			addNoteOnce(f.Name, f.Advice)
			addNoteOnce(f.Name, describeMergedOrigins(f.Format))
			for _, note := range f.Notes {
				addNoteOnce(f.Name, note)
			}
		}
		r.Files = append(r.Files, file)
	}
	if i := slices.IndexFunc(files, func(f replay.FileResult) bool { return f.FirstParseError != nil }); i >= 0 {
		r.addNote("%s of %s could not be parsed. The first is in %s: %s.",
			FormatCount(r.Unparsed), FormatPlural(r.Lines, "line"), files[i].Name, files[i].FirstParseError)
	}
	if partial := missingFromAny & signals; partial != 0 {
		r.addNote("The logs are in different formats, and only some show: %s.", FormatList(partial.Names()))
	}
	r.MissingSignals = missingFromAny &^ signals
	r.Missing = r.MissingSignals.Names()
	return cmp.Or(signals, parsers.SignalEdgeRequests) // An empty log has no format, and 0 requests.
}

func describeMergedOrigins(f *proxy.Format) string {
	if f.Signals()&(parsers.SignalOriginName|parsers.SignalRetries) != parsers.SignalRetries {
		return ""
	}
	return "The format names no origin, so all pools are merged, and healthy ones can hide a storm in another. " + f.DescribeKeyField()
}

// excludeInboundHops leaves out of r.Totals each inbound origin whose requests are also in an
// outbound origin. The two sidecars of one hop log the same requests.
func (r *Result) excludeInboundHops(origins []*originTotals) {
	var sum metrics.Totals
	var excludedNames []string
	for _, inbound := range origins {
		if slices.ContainsFunc(proxy.Registry, func(p *proxy.Proxy) bool {
			return p.Mesh != nil && p.Mesh.IsInbound([]byte(inbound.name)) &&
				slices.ContainsFunc(origins, func(outbound *originTotals) bool { return p.Mesh.IsSameHop(outbound.name, inbound.name) })
		}) {
			excludedNames = append(excludedNames, inbound.name)
		} else {
			sum.Add(&inbound.totals)
		}
	}
	if excludedNames != nil {
		r.Totals = new(newCounts(&sum, r.signals))
		r.addNote("The totals count each hop once, at the caller's sidecar. They leave out %s.", FormatList(slices.Sorted(slices.Values(excludedNames))))
	}
}
