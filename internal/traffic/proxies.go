package traffic

import "net/http"

// The values of --proxy.
const (
	nginx   = "nginx"
	envoy   = "envoy"
	varnish = "varnish"
	haproxy = "haproxy"
)

// proxyTraits holds all the behaviour in which the modelled proxies differ.
type proxyTraits struct {
	// timeoutStatus is the status logged for a try that timed out, and
	// errorStatus for any other try that failed without a response.
	timeoutStatus, errorStatus int

	// hasCache enables cache lookups.
	hasCache bool
	// refreshesInBackground lets a stale hit start a background fetch.
	refreshesInBackground bool
	// servesStaleOnError serves the expired object if its fetch ends above status 500.
	servesStaleOnError bool

	// hasBackoff enables Conditions.Backoff.
	hasBackoff bool
	// hasInternalRedirects enables Conditions.Redirect.
	hasInternalRedirects bool
	// cancelsOnClientAbort enables Conditions.Abort.
	cancelsOnClientAbort bool
	// rateLimitsBeforeRouting counts a rate-limited request under localOrigin.
	rateLimitsBeforeRouting bool

	// logsEachTry writes an entry for each try, in addition to the request's.
	logsEachTry bool
	// logsOnlyLastTry means that the log lacks the durations of earlier tries, and proves
	// an earlier delivery only if the try before the last one timed out.
	logsOnlyLastTry bool
	// omitsEarlierPool means that after a redirect or a rejected retry, the line
	// lacks the pool name of the earlier tries.
	omitsEarlierPool bool

	// avoidsPreviousHost sends each retry to another host than the try before it.
	avoidsPreviousHost bool
	// demoScenario is what [NewDemoScenario] returns.
	demoScenario Scenario
}

// traitsByProxy has one entry for each proxy. A new proxy needs an entry here,
// and a [Format] with its line writer.
var traitsByProxy = map[string]*proxyTraits{
	nginx: {
		timeoutStatus:           http.StatusGatewayTimeout,
		errorStatus:             http.StatusBadGateway,
		hasCache:                true,
		servesStaleOnError:      true,
		hasInternalRedirects:    true,
		cancelsOnClientAbort:    true,
		rateLimitsBeforeRouting: true,
		omitsEarlierPool:        true,
		demoScenario:            Scenario{{"checkout", getCheckoutConditions}, NewConstantOrigin("reviews", NewHealthyConditions(150))},
	},
	envoy: {
		timeoutStatus:        http.StatusGatewayTimeout,
		errorStatus:          http.StatusServiceUnavailable,
		hasBackoff:           true,
		cancelsOnClientAbort: true,
		logsOnlyLastTry:      true,
		demoScenario:         Scenario{{"payments", getPaymentsConditions}, NewConstantOrigin("accounts", NewHealthyConditions(90))},
	},
	varnish: {
		timeoutStatus:         http.StatusServiceUnavailable,
		errorStatus:           http.StatusServiceUnavailable,
		hasCache:              true,
		refreshesInBackground: true,
		hasBackoff:            true,
		logsEachTry:           true,
		demoScenario:          Scenario{{"catalog", getCatalogConditions}, NewConstantOrigin("images", NewHealthyConditions(120))},
	},
	haproxy: {
		timeoutStatus:           http.StatusGatewayTimeout,
		errorStatus:             http.StatusServiceUnavailable,
		cancelsOnClientAbort:    true,
		rateLimitsBeforeRouting: true,
		logsOnlyLastTry:         true,
		avoidsPreviousHost:      true,
		demoScenario:            Scenario{{"search", getSearchConditions}},
	},
}

func getTraits(proxy string) *proxyTraits {
	traits, ok := traitsByProxy[proxy]
	if !ok {
		panic("traitsByProxy has no entry for the proxy " + proxy)
	}
	return traits
}

// getLoggedStatus returns the status that the proxy logs for t: the origin's or
// its own, or 0 if the client aborted.
func (p *proxyTraits) getLoggedStatus(t *try) int {
	switch t.outcome {
	case responded, clientAborted:
		return t.status
	case timedOut:
		return p.timeoutStatus
	}
	return p.errorStatus
}
