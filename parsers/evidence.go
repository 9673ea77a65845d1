package parsers

// Evidence is a bit set of the kinds of line that a stream has had. Each
// [PartialFormat] defines its own bits. They are part of the checkpoint format.
type Evidence uint32

// PartialFormat is a Format whose writer can be told to leave out whole kinds of line,
// so that a stream may carry fewer signals than the format.
type PartialFormat interface {
	// FindEvidence classifies a record that was decoded and is not yet joined.
	FindEvidence(r *Record) Evidence
	// AssessEvidence judges a stream from the union of the evidence of its lines.
	AssessEvidence(seen Evidence) Assessment
}

// Assessment is what the lines of a stream have shown so far.
type Assessment struct {
	// Proven are the signals whose lines have appeared. Refuted are those whose lines
	// should have appeared, and have not. A signal can be in neither set.
	Proven, Refuted Signals
	// Advice says how to log the lines of the refuted signals.
	Advice string
	// IsFinal is true if no further evidence can change the assessment.
	IsFinal bool
}
