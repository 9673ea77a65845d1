package diagnosis

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"retry-exporter/parsers"
)

// testRequest is one request that the simulated proxy is about to send.
type testRequest struct {
	path, client string
	host         int
	isRetry      bool
}

// simulation sends requests to four hosts, with one retry on the next host.
type simulation struct {
	Tracker
	random  *rand.Rand
	now     time.Time
	reports []Report
	// hideClients and hideHosts model a format without those fields.
	hideClients, hideHosts bool
}

func newSimulation() *simulation {
	s := &simulation{random: rand.New(rand.NewPCG(1, 2)), now: time.Date(2030, 5, 6, 7, 0, 0, 0, time.UTC)}
	s.OnReport = func(r Report) { s.reports = append(s.reports, r) }
	s.runTraffic(30, 200, neverFail)
	return s
}

func neverFail(testRequest) parsers.Failure { return parsers.NoFailure }

func failIf(failure parsers.Failure, condition func(testRequest) bool) func(testRequest) parsers.Failure {
	return func(r testRequest) parsers.Failure {
		if condition(r) {
			return failure
		}
		return parsers.NoFailure
	}
}

func failAlways(failure parsers.Failure) func(testRequest) parsers.Failure {
	return func(testRequest) parsers.Failure { return failure }
}

// runTraffic sends half of the requests from one client, and half to /home.
func (s *simulation) runTraffic(secondCount, rate int, getFailure func(testRequest) parsers.Failure) {
	for range secondCount * rate {
		s.now = s.now.Add(time.Second / time.Duration(rate))
		request := testRequest{host: s.random.IntN(4),
			path:   []string{"/home", "/home", "/search?q=secret", fmt.Sprintf("/orders/%d/invoice", s.random.Uint32())}[s.random.IntN(4)],
			client: []string{"192.0.2.1", "192.0.2.1", "192.0.2.2", fmt.Sprint("198.51.100.", s.random.IntN(250))}[s.random.IntN(4)]}
		record := &parsers.Record{End: s.now.UnixNano(), Path: []byte(request.path)}
		if !s.hideClients {
			record.Client = []byte(request.client)
		}
		s.AdvanceTo(record.End)
		failure := parsers.FailedUnknown
		for try := 0; try < 2 && failure != parsers.NoFailure; try++ {
			request.host, request.isRetry = (request.host+try)%4, try > 0
			failure = getFailure(request)
			attempt := &parsers.Attempt{Retry: request.isRetry, Outcome: parsers.Outcome{Failure: failure}}
			if !s.hideHosts {
				attempt.Host = fmt.Append(nil, "host", request.host)
			}
			s.AddAttempt(record, attempt, false)
		}
		s.AddRequest(record.End, record.End, failure != parsers.NoFailure, false)
	}
}

func (s *simulation) expectDiagnosis(t *testing.T, expected string) {
	t.Helper()
	actual := "none"
	if d := s.Diagnose(); d != nil {
		actual = strings.Join(strings.Fields(fmt.Sprint(d.Cause, " ", d.Subject.Value, " ", d.MissingField)), " ")
	}
	if actual != expected {
		t.Errorf("the diagnosis is %q, expected %q: %+v", actual, expected, s.Diagnose())
	}
}

func TestCauses(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	failsByChance := func(rate float64) func(testRequest) bool {
		return func(testRequest) bool { return random.Float64() < rate }
	}
	isSecondClient := func(r testRequest) bool { return r.client == "192.0.2.2" }
	for _, c := range []struct {
		expected               string
		getFailure             func(testRequest) parsers.Failure
		hideClients, hideHosts bool
	}{
		{expected: "none", getFailure: failIf(parsers.FailedStatus, failsByChance(0.05))},
		{expected: "host host2", getFailure: failIf(parsers.FailedConnect, func(r testRequest) bool { return r.host == 2 })},
		{expected: "host host0, host2", getFailure: failIf(parsers.FailedTimeout, func(r testRequest) bool { return r.host%2 == 0 })},
		{expected: "endpoint /search", getFailure: failIf(parsers.FailedTimeout, func(r testRequest) bool { return strings.HasPrefix(r.path, "/search") })},
		{expected: "endpoint /orders/*/invoice", getFailure: failIf(parsers.FailedStatus, func(r testRequest) bool { return strings.HasPrefix(r.path, "/orders") })},
		{expected: "client 192.0.2.2", getFailure: failIf(parsers.FailedStatus, isSecondClient)},
		{expected: "unknown client", getFailure: failIf(parsers.FailedStatus, isSecondClient), hideClients: true},
		{expected: "unknown host", getFailure: failIf(parsers.FailedStatus, func(r testRequest) bool { return r.host == 2 }), hideHosts: true},
		{expected: "origin_down", getFailure: failAlways(parsers.FailedConnect)},
		{expected: "origin_slow", getFailure: failIf(parsers.FailedTimeout, failsByChance(0.6))},
		{expected: "origin_errors", getFailure: failIf(parsers.FailedStatus, failsByChance(0.3)), hideClients: true},
		{expected: "unknown failure_reason", getFailure: failAlways(parsers.FailedUnknown)},
	} {
		t.Run(c.expected, func(t *testing.T) {
			s := newSimulation()
			s.hideClients, s.hideHosts = c.hideClients, c.hideHosts
			s.runTraffic(11, 200, c.getFailure)
			s.expectDiagnosis(t, c.expected)
			s.runTraffic(15, 200, neverFail)
			s.expectDiagnosis(t, "none")
		})
	}
}

func TestSharesAreWithinTheStatedError(t *testing.T) {
	s := newSimulation()
	var failures, attempts, subjectFailures, subjectAttempts float64
	s.runTraffic(10, 5000, func(r testRequest) parsers.Failure {
		isSubject, failure := r.host == 1, parsers.NoFailure
		if attempts++; isSubject {
			subjectAttempts++
		}
		if isSubject || s.random.Float64() < 0.08 {
			failures, failure = failures+1, parsers.FailedStatus
			if isSubject {
				subjectFailures++
			}
		}
		return failure
	})
	subject := s.Diagnose().Subject
	if subject.Value != "host1" || math.Abs(subject.Failures-subjectFailures/failures) > 0.09 || math.Abs(subject.Attempts-subjectAttempts/attempts) > 0.09 {
		t.Errorf("%+v, expected the shares %.2f and %.2f", subject, subjectFailures/failures, subjectAttempts/attempts)
	}
}

func TestOnlyTrafficThatRoseFirstIsASurge(t *testing.T) {
	s := newSimulation()
	s.runTraffic(2, 1000, neverFail)
	s.runTraffic(15, 1000, failAlways(parsers.FailedTimeout))
	s.expectDiagnosis(t, "traffic_surge")

	// The surge is over, and the origin does not recover.
	s.runTraffic(15, 200, failAlways(parsers.FailedTimeout))
	if s.expectDiagnosis(t, "origin_slow"); !s.Diagnose().SelfSustaining {
		t.Error("the storm should sustain itself")
	}

	// Clients that retry at once multiply the requests from the first failure on.
	s = newSimulation()
	s.runTraffic(15, 800, failAlways(parsers.FailedStatus))
	if s.expectDiagnosis(t, "origin_errors"); s.Diagnose().SelfSustaining {
		t.Error("errors are no self-sustaining storm")
	}
}

func TestHostWithOneAttemptEachFailTimeoutIsFailing(t *testing.T) {
	s := newSimulation()
	addAttempt := func(host string, failure parsers.Failure) {
		s.AddAttempt(&parsers.Record{End: s.now.UnixNano()}, &parsers.Attempt{Host: []byte(host), Outcome: parsers.Outcome{Failure: failure}}, false)
	}
	for probe := range 4 {
		addAttempt("dead", parsers.FailedConnect)
		s.runTraffic(10, 200, neverFail)
		if hosts := s.ListFailingHosts(); slices.Equal(hosts, []string{"dead"}) != (probe >= 2) {
			t.Errorf("after %d failures the failing hosts are %q", probe+1, hosts)
		}
	}
	s.expectDiagnosis(t, "none")
	for range 20 {
		addAttempt("dead", parsers.NoFailure)
	}
	for range 60 {
		s.runTraffic(1, 200, failIf(parsers.FailedStatus, func(testRequest) bool { return s.random.Float64() < 0.4 }))
		if hosts := s.ListFailingHosts(); len(hosts) > 0 {
			t.Fatalf("%q are failing, although all hosts fail alike", hosts)
		}
	}
}

func TestReportsCoverEachFailureOnce(t *testing.T) {
	s := newSimulation()
	start := s.now
	s.runTraffic(200, 100, failAlways(parsers.FailedConnect))
	s.runTraffic(30, 100, neverFail)
	var failureCount uint64
	end := start.UnixNano()
	for _, r := range s.reports {
		if r.Cause != CauseOriginDown || r.Start != end {
			t.Errorf("%+v, expected origin_down from %d", r, end)
		}
		failureCount, end = failureCount+r.FailureCount, r.End
	}
	if failureCount != 200*100*2 || len(s.reports) > 15 {
		t.Errorf("%d reports have %d failures, expected %d", len(s.reports), failureCount, 200*100*2)
	}
}
