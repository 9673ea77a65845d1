package metrics

import "retry-exporter/metrics/diagnosis"

// DiagnosisFamily is a gauge about an origin whose series are 1, and exist only during trouble.
type DiagnosisFamily struct {
	Name, Help string
	// Labels are the additional labels. One with an empty value is left out.
	Labels          []string
	listLabelValues func(*Snapshot) [][]string
}

// DiagnosisFamilies lists the metrics of a diagnosis. None holds an endpoint or a client.
var DiagnosisFamilies = []DiagnosisFamily{
	{OriginDiagnosis, "The cause of an origin's failures, while it is in trouble.", []string{LabelCause, LabelHost, LabelMissingField},
		func(s *Snapshot) [][]string {
			switch d := s.Diagnosis; {
			case d == nil:
				return nil
			case d.Cause == diagnosis.CauseHost:
				return [][]string{{string(d.Cause), d.Subject.Value}}
			default:
				return [][]string{{string(d.Cause), "", string(d.MissingField)}}
			}
		}},
	{OriginHostFailing, "A host that fails far more of its attempts than the origin's other hosts.", []string{LabelHost},
		func(s *Snapshot) (values [][]string) {
			for _, host := range s.FailingHosts {
				values = append(values, []string{host})
			}
			return values
		}},
	{OriginSelfSustaining, "The clients' load is at its baseline, while attempts stay high and nearly all time out.", nil,
		func(s *Snapshot) [][]string {
			if s.Diagnosis == nil || !s.Diagnosis.SelfSustaining {
				return nil
			}
			return [][]string{nil}
		}},
}
