package diagnosis

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
)

const (
	// minEvidence is the log-likelihood ratio that a subject needs. Chance reaches
	// it about once in 100,000 diagnoses.
	minEvidence = 10
	// A subject has minSubjectShare of the failures, and minRateFactor times the failure rate of the rest.
	minSubjectShare = 0.4
	minRateFactor   = 3
	// maxListedValues bounds Diagnosis.Hosts and Endpoints, and the hosts of a subject's name.
	maxListedValues = 5
)

// tally counts observations: in the sample, and by weight as an estimate of all attempts.
type tally struct{ sampledFailures, sampledAttempts, failures, attempts float64 }

func (t tally) addObservation(o *observation) tally {
	if o.failed {
		return t.addTally(tally{1, 1, o.weight, o.weight}, 1)
	}
	return t.addTally(tally{0, 1, 0, o.weight}, 1)
}

func (t tally) addTally(other tally, sign float64) tally {
	return tally{t.sampledFailures + sign*other.sampledFailures, t.sampledAttempts + sign*other.sampledAttempts,
		t.failures + sign*other.failures, t.attempts + sign*other.attempts}
}

func (t tally) getFailureRate() float64 { return divide(t.failures, t.attempts) }

// dimension is the observations that have a host, an endpoint or a client, by its value.
type dimension struct {
	byValue map[string]tally
	total   tally
}

func groupObservations(observations []observation, getValue func(index int) string) dimension {
	d := dimension{byValue: map[string]tally{}}
	for i := range observations {
		if value := getValue(i); value != "" {
			d.byValue[value], d.total = d.byValue[value].addObservation(&observations[i]), d.total.addObservation(&observations[i])
		}
	}
	return d
}

func (d dimension) buildShare(value string, t tally) Share {
	return Share{toText([]byte(value)), divide(t.failures, d.total.failures), divide(t.attempts, d.total.attempts)}
}

// sortValues returns the values by descending key.
func (d dimension) sortValues(getKey func(tally) float64) []string {
	return slices.SortedFunc(maps.Keys(d.byValue), func(a, b string) int {
		return cmp.Or(cmp.Compare(getKey(d.byValue[b]), getKey(d.byValue[a])), strings.Compare(a, b))
	})
}

func (d dimension) listTopValues() (shares []Share) {
	for _, value := range d.sortValues(func(t tally) float64 { return t.failures }) {
		if len(shares) == maxListedValues || d.byValue[value].failures == 0 {
			break
		}
		shares = append(shares, d.buildShare(value, d.byValue[value]))
	}
	return shares
}

// weighEvidence returns how much better "subject fails at a rate of its own"
// explains the sample than one rate for all. It is 0 unless the subject stands
// out, and the origin would be healthy without it. Being busy adds nothing.
func (d dimension) weighEvidence(subject tally) float64 {
	rest := d.total.addTally(subject, -1)
	if rest.sampledAttempts < 1 || subject.failures < minSubjectShare*d.total.failures ||
		rest.getFailureRate() >= troubleShare || subject.getFailureRate() < max(minRateFactor*rest.getFailureRate(), troubleShare) {
		return 0
	}
	pooledRate, evidence := d.total.sampledFailures/d.total.sampledAttempts, 0.0
	for _, part := range [...]tally{subject, rest} {
		evidence += part.sampledAttempts * getDivergence(part.sampledFailures/part.sampledAttempts, pooledRate)
	}
	return evidence
}

// suspect is the best explanation in one dimension. The zero value is none.
type suspect struct {
	cause    Cause
	subject  Share
	evidence float64
}

// findValue returns the single value with the most evidence. Of two with the same, it takes the more specific.
func (d dimension) findValue(cause Cause) (best suspect) {
	for value, t := range d.byValue {
		evidence := d.weighEvidence(t)
		order := cmp.Or(cmp.Compare(evidence, best.evidence),
			cmp.Compare(strings.Count(best.subject.Value, wildcard), strings.Count(value, wildcard)), strings.Compare(best.subject.Value, value))
		if evidence >= minEvidence && order > 0 {
			best = suspect{cause, d.buildShare(value, t), evidence}
		}
	}
	return best
}

// findHosts returns the set of worst hosts with the most evidence. Each member
// costs some, since any few of many hosts can have bad luck.
func (d dimension) findHosts() (best suspect) {
	hosts := d.sortValues(tally.getFailureRate)
	memberCost := 1 + math.Log(float64(len(hosts)))
	var members tally
	for i, host := range hosts {
		members = members.addTally(d.byValue[host], 1)
		if evidence := d.weighEvidence(members) - float64(i)*memberCost; evidence >= minEvidence && evidence > best.evidence {
			names := slices.Sorted(slices.Values(hosts[:i+1]))
			if len(names) > maxListedValues {
				names = append(names[:maxListedValues], "…")
			}
			best = suspect{CauseHost, d.buildShare(strings.Join(names, ", "), members), evidence}
		}
	}
	return best
}

// attribution is the sample of a window, by each dimension.
type attribution struct {
	hosts, endpoints, clients dimension
	// endpointCandidates also has each template with one more wildcard, for a
	// segment that has too few values to be rare and does not matter.
	endpointCandidates dimension
}

func buildAttribution(observations []observation) attribution {
	templates := learnTemplates(observations)
	a := attribution{
		hosts:     groupObservations(observations, func(i int) string { return observations[i].host }),
		clients:   groupObservations(observations, func(i int) string { return observations[i].client }),
		endpoints: groupObservations(observations, func(i int) string { return templates[i] }),
	}
	a.endpointCandidates = dimension{maps.Clone(a.endpoints.byValue), a.endpoints.total}
	for _, template := range slices.Sorted(maps.Keys(a.endpoints.byValue)) {
		segments := strings.Split(template[1:], "/")
		for i := 1; i < len(segments); i++ {
			if wider := formatTemplate(segments, i); wider != template {
				a.endpointCandidates.byValue[wider] = a.endpointCandidates.byValue[wider].addTally(a.endpoints.byValue[template], 1)
			}
		}
	}
	// A template of wildcards alone names nothing.
	maps.DeleteFunc(a.endpointCandidates.byValue, func(template string, _ tally) bool {
		return template != "/" && strings.Trim(template, "/"+wildcard) == ""
	})
	return a
}

// findSubject returns the best explanation in any dimension. Of two that are
// about as good, a host comes before a client, such as one whose sessions it holds,
// and a client before an endpoint, such as one that only a scanner requests.
func (a attribution) findSubject(failuresAreConnects bool) suspect {
	const margin = 1.1
	best := a.hosts.findHosts()
	if failuresAreConnects { // The origin has not seen the request yet.
		return best
	}
	for _, other := range [...]suspect{a.clients.findValue(CauseClient), a.endpointCandidates.findValue(CauseEndpoint)} {
		if other.evidence > margin*best.evidence {
			best = other
		}
	}
	return best
}
