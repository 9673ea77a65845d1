package analysis

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"retry-exporter/metrics/diagnosis"
)

const (
	// maxTopShares is the number of hosts, and of endpoints, that an incident lists.
	maxTopShares = 5
	// minKnownCauseShare is the fraction of an incident's failures from which a known cause
	// takes precedence over an unknown one.
	minKnownCauseShare = 0.25
	// maxRecentReports bounds the reports that a [Monitor] holds for one source.
	maxRecentReports = 8192
)

// reportGroup holds the reports that have the same cause and subject.
type reportGroup []diagnosis.Report

func (g reportGroup) sumFailures() (failureCount float64) {
	for i := range g {
		failureCount += float64(g[i].FailureCount)
	}
	return failureCount
}

// computeMean returns the mean of getValue, weighted by FailureCount.
func (g reportGroup) computeMean(getValue func(*diagnosis.Report) float64) (mean float64) {
	failureCount := g.sumFailures()
	for i := range g {
		mean += getValue(&g[i]) * float64(g[i].FailureCount) / failureCount
	}
	return mean
}

// mergeReports returns the diagnosis of the interval from start to end, or nil if no report with
// a failure overlaps it.
func mergeReports(reports []diagnosis.Report, start, end time.Time) *diagnosis.Diagnosis {
	var overlapping reportGroup
	for _, r := range reports {
		if r.FailureCount > 0 && r.Start < end.UnixNano() && r.End > start.UnixNano() {
			overlapping = append(overlapping, r)
		}
	}
	if overlapping == nil {
		return nil
	}
	slices.SortStableFunc(overlapping, func(a, b diagnosis.Report) int { return cmp.Compare(a.Start, b.Start) })
	group := selectGroup(overlapping)
	merged := group[0].Diagnosis
	merged.Subject.Failures = group.computeMean(func(r *diagnosis.Report) float64 { return r.Subject.Failures })
	merged.Subject.Attempts = group.computeMean(func(r *diagnosis.Report) float64 { return r.Subject.Attempts })
	merged.SurgeFactor = group.computeMean(func(r *diagnosis.Report) float64 { return r.SurgeFactor })
	merged.SelfSustaining = slices.ContainsFunc(overlapping, func(r diagnosis.Report) bool { return r.SelfSustaining })
	merged.Hosts = mergeShares(overlapping, func(r *diagnosis.Report) []diagnosis.Share { return r.Hosts })
	merged.Endpoints = mergeShares(overlapping, func(r *diagnosis.Report) []diagnosis.Share { return r.Endpoints })
	return &merged
}

// selectGroup returns the reports of the incident's cause. reports must be sorted by Start.
func selectGroup(reports reportGroup) reportGroup {
	type groupKey struct {
		cause        diagnosis.Cause
		subject      string
		missingField diagnosis.Field
	}
	var known, unknown []reportGroup
	indexByKey := map[groupKey]int{}
	for _, r := range reports {
		groups, key := &known, groupKey{r.Cause, r.Subject.Value, r.MissingField}
		if r.Cause == diagnosis.CauseUnknown {
			groups = &unknown
		}
		if _, found := indexByKey[key]; !found {
			indexByKey[key], *groups = len(*groups), append(*groups, nil)
		}
		(*groups)[indexByKey[key]] = append((*groups)[indexByKey[key]], r)
	}
	compareFailures := func(a, b reportGroup) int { return cmp.Compare(a.sumFailures(), b.sumFailures()) }
	if known != nil {
		// The overload that follows a surge has more failures than the surge, and is its effect.
		if known[0][0].Cause == diagnosis.CauseTrafficSurge {
			return known[0]
		}
		if largest := slices.MaxFunc(known, compareFailures); largest.sumFailures() >= minKnownCauseShare*reports.sumFailures() {
			return largest
		}
	}
	return slices.MaxFunc(slices.Concat(known, unknown), compareFailures)
}

// mergeShares returns the values with the most failures in reports. A report that does not list a
// value counts as 0 for it, so that the shares add up to at most 1.
func mergeShares(reports reportGroup, getShares func(*diagnosis.Report) []diagnosis.Share) []diagnosis.Share {
	sums, failureCount := map[string]diagnosis.Share{}, reports.sumFailures()
	for i := range reports {
		weight := float64(reports[i].FailureCount) / failureCount
		for _, s := range getShares(&reports[i]) {
			sum := sums[s.Value]
			sums[s.Value] = diagnosis.Share{Value: s.Value, Failures: sum.Failures + s.Failures*weight, Attempts: sum.Attempts + s.Attempts*weight}
		}
	}
	top := slices.SortedFunc(maps.Values(sums), func(a, b diagnosis.Share) int {
		return cmp.Or(cmp.Compare(b.Failures, a.Failures), cmp.Compare(a.Value, b.Value))
	})
	return top[:min(len(top), maxTopShares)]
}

// recentReports holds the latest reports of one live source, the oldest first.
type recentReports []originReport

type originReport struct {
	origin string
	report diagnosis.Report
}

// addReport deletes the reports that ended over retainedSpan before report, or exceed maxRecentReports.
func (r *recentReports) addReport(origin string, report diagnosis.Report) {
	for len(*r) >= maxRecentReports || len(*r) > 0 && (*r)[0].report.End < report.End-int64(retainedSpan) {
		(*r)[0], *r = originReport{}, (*r)[1:]
	}
	*r = append(*r, originReport{origin, report})
}

func (r *recentReports) groupByOrigin() map[string][]diagnosis.Report {
	reportsByOrigin := map[string][]diagnosis.Report{}
	for _, entry := range *r {
		reportsByOrigin[entry.origin] = append(reportsByOrigin[entry.origin], entry.report)
	}
	return reportsByOrigin
}
