package pipeline

import (
	"time"

	"retry-exporter/internal/proxy"
	"retry-exporter/parsers"
)

// adviceDelay is how long a signal must stay refuted before that is logged. The lines of one request
// arrive one after another.
const adviceDelay = 10 * time.Second

// formatState is the state of the lines in one format of one stream.
type formatState struct {
	// format is nil in the placeholder of a stream that has had no request.
	format *proxy.Format
	// index is the state's position in streamState.formats.
	index                 int
	rank                  int
	showsRetries, hasTime bool

	joiner     parsers.Joiner
	joinerTime int64

	// partial is nil unless the stream may lack some of the format's signals.
	partial     parsers.PartialFormat
	evidence    parsers.Evidence
	assessment  parsers.Assessment
	refutedTime time.Duration
}

func (st *streamState) newFormatState(f *proxy.Format) *formatState {
	state := &formatState{format: f, index: len(st.formats), rank: f.Rank(), showsRetries: f.Signals().Has(parsers.SignalRetries),
		hasTime: f.Signals().Has(parsers.SignalTime), assessment: parsers.Assessment{Proven: f.Signals(), IsFinal: true}}
	if state.partial, _ = f.Format.(parsers.PartialFormat); state.partial != nil {
		state.assessment = state.partial.AssessEvidence(0)
	}
	s := st.source
	state.joiner = f.NewJoiner(func(r *parsers.Record) {
		if r.End == 0 && s.catchUpMode == notCatchingUp { // A backlog did not arrive when it was written.
			r.End = s.arrivalTime
		}
		loggedOrigin := r.Origin
		st.workload.qualifyRecord(r, f.Proxy.Mesh)
		if state.assessment.Proven != 0 && (s.env.RecordFilter == nil || s.env.RecordFilter(r)) {
			s.aggregator.Add(r, state.assessment.Proven)
		}
		r.Origin = loggedOrigin
	})
	return state
}

func (f *formatState) addEvidence(evidence parsers.Evidence) {
	if f.evidence|evidence != f.evidence && f.partial != nil {
		f.evidence |= evidence
		f.assessment = f.partial.AssessEvidence(f.evidence)
	}
}

// findComplementarySignals returns the proven signals of the streams that each lack some others.
// Two such streams can be the client side and the backend side of one proxy.
func (s *Source) findComplementarySignals() (signals parsers.Signals) {
	for _, st := range s.streams {
		signals |= st.assessment.Proven.If(st.assessment.Refuted != 0)
	}
	return signals
}

// computeSignals returns the format's signals, without those that are refuted and not in
// complementary.
func (f *formatState) computeSignals(complementary parsers.Signals) parsers.Signals {
	return f.format.Signals() &^ (f.assessment.Refuted &^ complementary)
}

// logRefutedSignals warns once of the signals that the stream has lacked for adviceDelay.
func (st *streamState) logRefutedSignals(elapsed time.Duration) {
	if st.assessment.Refuted == 0 {
		st.refutedTime = 0
		return
	}
	isDue := st.refutedTime < adviceDelay && st.refutedTime+elapsed >= adviceDelay
	if st.refutedTime += elapsed; !isDue {
		return
	}
	s := st.source
	if missing := st.format.Signals() &^ st.computeSignals(s.findComplementarySignals()); missing != 0 {
		s.env.Logger.Warn(st.assessment.Advice, "name", s.name, "log", st.Name, "missing", missing.Names())
	}
}
