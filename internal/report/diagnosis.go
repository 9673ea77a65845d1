package report

import "retry-exporter/internal/analysis"

// diagnosisView is a formatted [analysis.Diagnosis].
type diagnosisView struct {
	Cause, FirstStep string
	// SelfSustaining is empty unless the storm sustained itself.
	SelfSustaining string
	// Tables list the hosts and the endpoints with the most failures.
	Tables []table
}

// buildDiagnosisView returns nil if d is nil.
func buildDiagnosisView(d *analysis.Diagnosis) *diagnosisView {
	if d == nil {
		return nil
	}
	v := &diagnosisView{Cause: escapeNonPrintable(d.DescribeCause()), FirstStep: d.DescribeFirstStep()}
	if d.SelfSustaining {
		v.SelfSustaining = analysis.SelfSustainingText
	}
	v.addTable("Host", d.Hosts)
	v.addTable("Endpoint", d.Endpoints)
	return v
}

func (v *diagnosisView) addTable(title string, shares []analysis.Share) {
	t := table{Header: []string{title, "Failures", "Attempts"}}
	for _, s := range shares {
		t.Rows = append(t.Rows, []string{escapeNonPrintable(s.Name), analysis.FormatShare(s.FailureShare), analysis.FormatShare(s.AttemptShare)})
	}
	if t.Rows != nil {
		v.Tables = append(v.Tables, t)
	}
}
