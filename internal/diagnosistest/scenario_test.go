package diagnosistest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"retry-exporter/metrics/diagnosis"
)

// injectedCauses are the causes that a scenario can have.
var injectedCauses = []diagnosis.Cause{
	diagnosis.CauseHost, diagnosis.CauseEndpoint, diagnosis.CauseClient, diagnosis.CauseTrafficSurge,
	diagnosis.CauseOriginDown, diagnosis.CauseOriginSlow, diagnosis.CauseOriginErrors,
}

// Among endpoints and among clients, index 0 is the busiest and never the cause. In an
// endpoint or client incident, suspectIndex is the cause.
const suspectIndex = 1

// outcome is the result of an attempt.
type outcome string

const (
	succeeded   outcome = "success"
	refused     outcome = "refused"
	reset       outcome = "reset"
	timedOut    outcome = "timeout"
	status500   outcome = "500"
	status503   outcome = "503"
	abandoned   outcome = "abandoned"
	noLiveHosts outcome = "no_live_hosts"
)

// parameters are the values of a scenario that a failure report prints.
type parameters struct {
	Seed  uint64
	Cause diagnosis.Cause

	HostCount, EndpointCount, ClientCount int
	// RequestRate is per second, and BackgroundFailureRate the probability of a 500.
	RequestRate, BackgroundFailureRate float64

	// MaxTries, RetriesStatuses and ReadTimeout are nginx's proxy_next_upstream_tries,
	// "http_500 http_503" in proxy_next_upstream, and proxy_read_timeout. EjectsHosts is
	// max_fails=1 rather than 0.
	MaxTries                     int
	RetriesStatuses, EjectsHosts bool
	ReadTimeout                  time.Duration
	// ClientTimeout is 0 if clients wait indefinitely.
	ClientTimeout    time.Duration
	MaxClientRetries int

	// Failure is the outcome of an affected attempt, with probability Severity.
	Failure  outcome
	Severity float64
	// FailingHostCount applies to a host incident.
	FailingHostCount int
	// SuspectShare is the failing endpoint's or client's share of new requests.
	SuspectShare float64
	// IsNewClient is true if the failing client sends nothing before the onset.
	IsNewClient bool
	// SurgeFactor and CapacityFactor are multiples of RequestRate. A surge rises linearly
	// for SurgeRamp.
	SurgeFactor, CapacityFactor float64
	SurgeRamp                   time.Duration
}

// scenario is one origin, its traffic and its incident.
type scenario struct {
	parameters
	hosts, clients []string
	// endpoints are request targets with the placeholders of appendPath.
	endpoints []string
	// endpointWeights and clientWeights are cumulative, and end at 1.
	endpointWeights, clientWeights []float64
	// failingHosts are indexes of hosts.
	failingHosts []int
}

// randomSource adds distributions to a seeded generator.
type randomSource struct{ *rand.Rand }

func newRandomSource(seed, stream uint64) randomSource {
	return randomSource{rand.New(rand.NewPCG(seed, stream))}
}

func (r randomSource) drawUniform(low, high float64) float64 { return low + (high-low)*r.Float64() }

func (r randomSource) drawLogUniform(low, high float64) float64 {
	return low * math.Pow(high/low, r.Float64())
}

func (r randomSource) drawBool(probability float64) bool { return r.Float64() < probability }

func (r randomSource) drawElement[T any](elements ...T) T { return elements[r.IntN(len(elements))] }

func (r randomSource) drawIndex(cumulativeWeights []float64) int {
	index, _ := slices.BinarySearch(cumulativeWeights, r.Float64())
	return index
}

// drawWeights returns count cumulative weights. The first is the largest, the second
// 30 to 90% of it, and the rest follow Zipf's law.
func (r randomSource) drawWeights(count int) []float64 {
	weights := []float64{1, 1 + r.drawUniform(0.3, 0.9)}
	scale := r.drawUniform(0.5, 1.5) / (1 + math.Log(float64(count-2)))
	for rank := 1; len(weights) < count; rank++ {
		weights = append(weights, weights[len(weights)-1]+min(scale/float64(rank), 0.9))
	}
	total := weights[count-1]
	for i := range weights {
		weights[i] /= total
	}
	return weights
}

func newScenario(seed uint64, cause diagnosis.Cause) *scenario {
	r := newRandomSource(seed, 0)
	s := &scenario{
		Seed: seed, Cause: cause,
		HostCount: 2 + r.IntN(15), EndpointCount: 3 + r.IntN(38), ClientCount: int(r.drawLogUniform(5, 5001)),
		// Squaring favours low rates, which give less evidence and cost less CPU time.
		RequestRate:           10 * math.Pow(200, math.Pow(r.Float64(), 2)),
		BackgroundFailureRate: max(r.drawUniform(-0.005, 0.03), 0),
		MaxTries:              1 + r.IntN(3), RetriesStatuses: r.drawBool(0.7),
		ReadTimeout: r.drawElement[time.Duration](1, 2, 3, 5) * time.Second,
	}
	if r.drawBool(0.3) {
		s.ClientTimeout = scaleDuration(s.ReadTimeout, r.drawUniform(1.2, 2.8))
	}
	if r.drawBool(0.35) {
		s.MaxClientRetries = 1 + r.IntN(3)
	}
	for i := range s.HostCount {
		s.hosts = append(s.hosts, fmt.Sprintf("10.0.0.%d:8080", i+1))
	}
	for _, i := range r.Perm(s.ClientCount) {
		s.clients = append(s.clients, fmt.Sprintf("198.18.%d.%d", i/250, i%250+1))
	}
	s.endpoints = drawEndpoints(r, s.EndpointCount)
	s.endpointWeights, s.clientWeights = r.drawWeights(s.EndpointCount), r.drawWeights(s.ClientCount)
	s.drawIncident(r)
	return s
}

func drawEndpoints(r randomSource, count int) []string {
	var endpoints []string
	for resource := range strings.FieldsSeq("orders users products carts reviews invoices teams reports") {
		for shape := range strings.FieldsSeq("/%s?q={slug}&page={id} /%s/{id} /%s/{id}/history /api/v1/%s/{uuid} /api/v2/%s /blog/%s/{slug}?ref={id}") {
			endpoints = append(endpoints, fmt.Sprintf(shape, resource))
		}
	}
	r.Shuffle(len(endpoints), func(i, j int) { endpoints[i], endpoints[j] = endpoints[j], endpoints[i] })
	return endpoints[:count]
}

func (s *scenario) drawIncident(r randomSource) {
	s.Severity = min(r.drawUniform(0.5, 1.4), 1)
	switch s.Cause {
	case diagnosis.CauseHost:
		s.Failure, s.FailingHostCount = r.drawElement(refused, reset, timedOut, status500, status503), 1
		if s.HostCount > 4 && r.drawBool(0.7) {
			s.FailingHostCount = 2 + r.IntN((s.HostCount-1)/2-1)
		}
		s.failingHosts, s.EjectsHosts = r.Perm(s.HostCount)[:s.FailingHostCount], r.drawBool(0.15)
	case diagnosis.CauseEndpoint:
		s.Failure = r.drawElement(reset, timedOut, status500, status503)
		s.SuspectShare = s.endpointWeights[suspectIndex] - s.endpointWeights[suspectIndex-1]
	case diagnosis.CauseClient:
		s.Failure, s.IsNewClient = r.drawElement(reset, timedOut, status500, status503), r.drawBool(0.5)
		s.SuspectShare = s.clientWeights[suspectIndex] - s.clientWeights[suspectIndex-1]
	case diagnosis.CauseTrafficSurge:
		s.Failure, s.Severity = r.drawElement(timedOut, status503), 0
		s.SurgeFactor, s.CapacityFactor = r.drawUniform(3, 8), r.drawUniform(1.4, 2.4)
		s.SurgeRamp = scaleDuration(time.Second, max(r.drawUniform(-3, 6), 0))
	case diagnosis.CauseOriginDown:
		s.Failure, s.Severity, s.EjectsHosts = refused, 1, r.drawBool(0.5)
	case diagnosis.CauseOriginSlow:
		s.Failure, s.Severity = timedOut, min(r.drawUniform(0.25, 1.3), 1)
	default:
		s.Failure, s.Severity = r.drawElement(status500, status503), min(r.drawUniform(0.25, 1.3), 1)
	}
	// With both, the background failures would eject every host before the onset.
	s.RetriesStatuses = s.RetriesStatuses && !s.EjectsHosts
}

func scaleDuration(d time.Duration, factor float64) time.Duration {
	return time.Duration(float64(d) * factor)
}
