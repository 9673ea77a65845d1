package diagnosis

const (
	// dominantShare is the part of the failures that one kind needs to be their kind.
	dominantShare = 0.5
	// Above totalFailureRate, every host, endpoint and client must be failing.
	totalFailureRate = 0.8
	// maxSubjectRate is the most of an origin's traffic that an unseen subject is assumed to have.
	maxSubjectRate = 0.6
	// minRetries is how many retries say anything of their failure rate.
	minRetries = 15
)

// kindCauses maps the failures of a whole origin to their cause.
var kindCauses = [kindCount]Cause{kindConnect: CauseOriginDown, kindSlow: CauseOriginSlow, kindError: CauseOriginErrors}

// findDominantKind returns kindNone if too few failed attempts have a known
// kind, or if no kind dominates those.
func (c *counts) findDominantKind() failureKind {
	knownCount := c.countFailedAttempts() - c.attempts[kindUnknown]
	for _, kind := range [...]failureKind{kindConnect, kindSlow, kindError} {
		if divide(c.attempts[kind], knownCount) > dominantShare && 10*knownCount >= c.attempts[kindUnknown] {
			return kind
		}
	}
	return kindNone
}

func (t *Tracker) buildDiagnosis() *Diagnosis {
	w, sampled := t.sumWindow(), buildAttribution(t.samples.listObservations())
	d := &Diagnosis{Hosts: sampled.hosts.listTopValues(), Endpoints: sampled.endpoints.listTopValues()}
	if found := sampled.findSubject(w.findDominantKind() == kindConnect); found.cause != "" {
		d.Cause, d.Subject = found.cause, found.subject
		return d
	}
	// The current second is incomplete.
	seconds := max(float64(t.now-w.start), 1)
	requestRate := float64(w.requests-t.getSecond(t.now).requests) / seconds
	successRate := requestRate * (1 - divide(w.failedRequests, w.requests))
	// At first, the requests of a surge are still running and not in the log.
	isElevated := requestRate >= 1.5*t.load.RequestRate || t.now-t.trouble.startSecond < 2*minWindowSeconds
	// Retrying clients multiply the requests too, but only after failures, and never the successes.
	if factor := t.load.getSurgeFactor(t.now); factor > 0 && isElevated && (t.trouble.surgeLed || successRate >= 1.25*t.load.SuccessRate) {
		d.Cause, d.SurgeFactor = CauseTrafficSurge, factor
		return d
	}
	d.Cause, d.MissingField = t.classifyOrigin(&w, &sampled)
	d.SelfSustaining = d.Cause == CauseOriginSlow && t.load.hasBaseline() && t.now-t.trouble.startSecond > minWindowSeconds &&
		requestRate <= 1.3*t.load.RequestRate && float64(w.countAttempts())/seconds >= 1.4*t.load.AttemptRate &&
		divide(w.countFailedAttempts(), w.countAttempts()) >= totalFailureRate
	return d
}

// classifyOrigin names the cause of failures that no subject explains.
func (t *Tracker) classifyOrigin(w *window, sampled *attribution) (Cause, Field) {
	failedCount := w.countFailedAttempts()
	failureRate := divide(failedCount, w.countAttempts())
	switch rejectedCount := w.noHost + w.overflow; {
	case rejectedCount > failedCount:
		return t.classifyRejections(w), ""
	case failureRate < recoveryShare && w.abortedRequests > failedCount: // The attempts succeed, after their clients have left.
		return CauseOriginSlow, ""
	}
	kind := w.findDominantKind()
	firstRate, retryRate := t.getFirstFailureRate(w), divide(w.failedRetries, w.retries)
	hostsAreKnown := sampled.hosts.total.failures >= dominantShare*sampled.endpoints.total.failures && sampled.hosts.total.attempts > 0
	switch {
	case failureRate >= totalFailureRate:
	case !hostsAreKnown && (w.retries < minRetries || retryRate < firstRate/2 || sampled.hosts.total.attempts == 0):
		// Retries that succeed elsewhere point to a host that the log does not name.
		return CauseUnknown, FieldHost
	case kind != kindConnect && w.retries >= minRetries && retryRate >= 0.85 && firstRate <= maxSubjectRate:
		// Some requests fail wherever they are retried, and nothing in the log sets them apart.
		return CauseUnknown, sampled.findMissingField()
	case kind != kindConnect && sampled.findMissingField() != "" && firstRate <= maxSubjectRate && !areRetriesIndependent(w, firstRate):
		// One client or endpoint could be all of it.
		return CauseUnknown, sampled.findMissingField()
	case sampled.hosts.total.sampledFailures < minFailures:
		return CauseUnknown, ""
	}
	if kind == kindNone && w.attempts[kindUnknown]*2 > failedCount {
		return CauseUnknown, FieldFailureReason
	}
	if kind == kindNone {
		return CauseUnknown, ""
	}
	return kindCauses[kind], ""
}

// areRetriesIndependent reports whether there are enough retries to judge, and
// they fail about as often as first attempts. Failures then hit requests at random.
func areRetriesIndependent(w *window, firstRate float64) bool {
	const minEvidence = 3
	retryRate := divide(w.failedRetries, w.retries)
	return w.retries >= minRetries && (retryRate < firstRate+0.2 || float64(w.retries)*getDivergence(retryRate, max(firstRate, 0.01)) < minEvidence)
}

// classifyRejections explains a proxy that sends few attempts. Nginx marks a host
// down after any failure, so the attempts that it still sends tell why.
func (t *Tracker) classifyRejections(w *window) Cause {
	var recent counts
	for age := range int64(2 * minWindowSeconds) {
		recent.add(t.getSecond(t.now - age))
	}
	switch kind := recent.findDominantKind(); {
	case w.overflow > w.noHost && kind != kindConnect:
		return CauseOriginSlow
	case divide(w.attempts[kindNone], w.countFailures()) > recoveryShare && w.countFailedAttempts() == 0:
		// Nginx logs a full max_conns as it does a pool without a live host.
		return CauseUnknown
	case kind != kindNone && divide(w.countFailedAttempts(), w.countAttempts()) >= troubleShare:
		return kindCauses[kind]
	}
	return CauseOriginDown
}

// getFirstFailureRate returns the failure rate of first attempts, in the seconds
// in which they failed. Healthy seconds in the window do not lower it.
func (t *Tracker) getFirstFailureRate(w *window) float64 {
	var weightedRates, failureCount float64
	for second := w.start; second <= t.now; second++ {
		c := t.getSecond(second)
		failed := c.countFailedAttempts() - c.failedRetries
		// The failure that weighs a second is left out of its rate, or one attempt a second would give 100%.
		weightedRates += float64(failed) * divide(float64(failed)-1, float64(c.countAttempts()-c.retries)-1)
		failureCount += float64(failed)
	}
	return max(divide(weightedRates, failureCount), divide(w.countFailedAttempts()-w.failedRetries, w.countAttempts()-w.retries))
}

func (a *attribution) findMissingField() Field {
	switch {
	case a.endpoints.total.attempts == 0:
		return FieldPath
	case a.clients.total.attempts == 0:
		return FieldClient
	}
	return ""
}
