package analysis

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"retry-exporter/metrics/diagnosis"
)

// newReport returns a report of 10 s that starts at startSecond.
func newReport(startSecond int64, failureCount uint64, d diagnosis.Diagnosis) diagnosis.Report {
	return diagnosis.Report{Diagnosis: d, Start: startSecond * 1e9, End: (startSecond + 10) * 1e9, FailureCount: failureCount}
}

func TestMergeReportsSelectsTheCause(t *testing.T) {
	const unknown, surge, slow, errors = diagnosis.CauseUnknown, diagnosis.CauseTrafficSurge, diagnosis.CauseOriginSlow, diagnosis.CauseOriginErrors
	for name, c := range map[string]struct {
		causes        []diagnosis.Cause
		failureCounts []uint64
		expected      diagnosis.Cause
	}{
		"greatest sum":             {[]diagnosis.Cause{slow, errors, slow}, []uint64{40, 60, 40}, slow},
		"known cause with 30%":     {[]diagnosis.Cause{unknown, slow}, []uint64{70, 30}, slow},
		"known cause with 5%":      {[]diagnosis.Cause{unknown, slow}, []uint64{95, 5}, unknown},
		"surge at the start":       {[]diagnosis.Cause{unknown, surge, slow}, []uint64{5, 10, 1000}, surge},
		"surge after the failures": {[]diagnosis.Cause{slow, surge}, []uint64{1000, 10}, slow},
		"report after the end":     {[]diagnosis.Cause{slow, slow, slow, errors}, []uint64{1, 1, 1, 1000}, slow},
	} {
		var reports []diagnosis.Report
		for i, cause := range c.causes {
			reports = append(reports, newReport(int64(10*i), c.failureCounts[i], diagnosis.Diagnosis{Cause: cause}))
		}
		if actual := mergeReports(reports, time.Unix(0, 0), time.Unix(30, 0)).Cause; actual != c.expected {
			t.Errorf("%s: got %s, expected %s", name, actual, c.expected)
		}
	}
}

func TestMergeReportsWeighsSharesByFailures(t *testing.T) {
	first, second, other := diagnosis.Share{Value: "a", Failures: 1, Attempts: .2}, diagnosis.Share{Value: "a", Failures: .8, Attempts: .4}, diagnosis.Share{Value: "b", Failures: .2, Attempts: .6}
	reports := []diagnosis.Report{
		newReport(0, 300, diagnosis.Diagnosis{Cause: diagnosis.CauseHost, Subject: first, Hosts: []diagnosis.Share{first}}),
		newReport(10, 100, diagnosis.Diagnosis{Cause: diagnosis.CauseHost, Subject: second, Hosts: []diagnosis.Share{second, other}, SelfSustaining: true}),
	}
	mean := diagnosis.Share{Value: "a", Failures: .95, Attempts: .25}
	expected := &diagnosis.Diagnosis{Cause: diagnosis.CauseHost, Subject: mean, SelfSustaining: true, Hosts: []diagnosis.Share{mean, {Value: "b", Failures: .05, Attempts: .15}}}
	if diff := cmp.Diff(expected, mergeReports(reports, time.Unix(0, 0), time.Unix(20, 0)), cmpopts.EquateApprox(0, 1e-9)); diff != "" {
		t.Error(diff)
	}
	if d := mergeReports(reports, time.Unix(20, 0), time.Unix(60, 0)); d != nil {
		t.Errorf("got %+v for an interval without reports", d)
	}
}

func TestRecentReportsAreBounded(t *testing.T) {
	var sameTime, advancingTime recentReports
	for i := range int64(3 * maxRecentReports) {
		sameTime.addReport("api", newReport(0, 1, diagnosis.Diagnosis{}))
		advancingTime.addReport("api", newReport(60*i, 1, diagnosis.Diagnosis{}))
	}
	if len(sameTime) != maxRecentReports || len(advancingTime) != 22 {
		t.Errorf("got %d and %d reports, expected %d and 22", len(sameTime), len(advancingTime), maxRecentReports)
	}
}
