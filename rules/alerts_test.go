package rules

import (
	"fmt"
	"maps"
	"math"
	"time"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
)

type labels map[string]string

// seriesSpec is one input of a rule test. It has its baseline value, then its incident value,
// then the baseline again. A counter's values are per second. NaN is a missing series.
type seriesSpec struct {
	metric             string
	labels             labels // beyond the common ones; an empty value removes one
	baseline, incident float64
	isGauge            bool
}

var absent = math.NaN()

func newCounter(metric string, baseline, incident float64) seriesSpec {
	return seriesSpec{metric: metric, baseline: baseline, incident: incident}
}

func newGauge(metric string, baseline, incident float64) seriesSpec {
	return seriesSpec{metric: metric, baseline: baseline, incident: incident, isGauge: true}
}

func (s seriesSpec) withLabel(name, value string) seriesSpec {
	s.labels = mergeLabels(s.labels, labels{name: value})
	return s
}

// asSourceSeries removes the labels that the exporter's self-monitoring series lack.
func (s seriesSpec) asSourceSeries() seriesSpec {
	return s.withLabel("origin", "").withLabel("route", "")
}

func (s seriesSpec) asTargetSeries() seriesSpec { return s.asSourceSeries().withLabel("source", "") }

func mergeLabels(sets ...labels) labels {
	all := labels{}
	for _, set := range sets {
		maps.Copy(all, set)
	}
	return all
}

// newRetryingOrigin returns the series of an origin whose retry ratio goes from 1% to ratio.
func newRetryingOrigin(attempts, ratio float64, extraSeries ...seriesSpec) []seriesSpec {
	return append(extraSeries,
		newCounter(metrics.OriginAttempts, attempts, attempts),
		newCounter(metrics.OriginRetries, attempts*0.01, attempts*ratio))
}

func newEdgeRequests(class string, baseline, incident float64) seriesSpec {
	return newCounter(metrics.EdgeRequests, baseline, incident).withLabel("status_class", class)
}

func newOriginRequests(outcome string, baseline, incident float64) seriesSpec {
	return newCounter(metrics.OriginRequests, baseline, incident).withLabel("outcome", outcome)
}

func newCacheResults(result string, baseline, incident float64) seriesSpec {
	return newCounter(metrics.EdgeCacheResults, baseline, incident).withLabel("result", result)
}

func newRejections(reason string, incident float64) seriesSpec {
	return newCounter(metrics.OriginRejections, 0, incident).withLabel("reason", reason)
}

func newFailures(reason string, incident float64) seriesSpec {
	return newCounter(metrics.OriginFailures, 0, incident).withLabel("reason", reason)
}

// newLatencyHistogram has 100 observations per second, uniform from 0 to baselineMax or incidentMax.
func newLatencyHistogram(metric string, baselineMax, incidentMax float64) []seriesSpec {
	all := []seriesSpec{newCounter(metric+"_count", 100, 100), newCounter(metric+"_bucket", 100, 100).withLabel("le", "+Inf")}
	for _, le := range []float64{baselineMax, incidentMax} {
		getBucketRate := func(maximum float64) float64 { return 100 * min(1, le/maximum) }
		all = append(all, newCounter(metric+"_bucket", getBucketRate(baselineMax), getBucketRate(incidentMax)).withLabel("le", promql.FormatNumber(le)))
		if baselineMax == incidentMax {
			break
		}
	}
	return all
}

// repeatAcross repeats templates for n values of label.
func repeatAcross(label string, n int, templates []seriesSpec) (all []seriesSpec) {
	for i := range n {
		all = append(all, addLabel(label, fmt.Sprint(label, i), templates)...)
	}
	return all
}

func addLabel(name, value string, templates []seriesSpec) (all []seriesSpec) {
	for _, s := range templates {
		all = append(all, s.withLabel(name, value))
	}
	return all
}

// alertCase makes an alert fire and resolve with buildInput(firingInput), and keeps it inactive
// with buildInput(inactiveInput).
type alertCase struct {
	name                       string
	alert                      string
	severity                   Severity
	buildInput                 func(x float64) []seriesSpec
	firingInput, inactiveInput float64
	firesBy                    time.Duration // from the start of the incident
	resolvesBy                 time.Duration // from its end
	labels                     labels        // how the alert's labels differ from the common ones
	// description is the expected text up to the first step. ORIGIN, SOURCE and IN_POP are
	// placeholders for the phrases that name them.
	description string
}

// testRetryRateCap enables the optional alert.
const testRetryRateCap = 500

var (
	originAlertLabels = labels{"instance": ""}
	sourceAlertLabels = labels{"origin": "", "route": ""}
	targetAlertLabels = mergeLabels(sourceAlertLabels, labels{"source": ""})
	globalAlertLabels = labels{"instance": "", "pop": "", "route": ""}
)

var pageCases = []alertCase{{
	alert: AlertStorm, name: "warning", severity: Warning, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec { return newRetryingOrigin(1000, x) }, firingInput: 0.151, inactiveInput: 0.15,
	firesBy: 45 * second, resolvesBy: 15 * second,
	description: "ORIGIN has a retry ratio of 15.1%, above 15% for 30s. Attempts: 1000.0/s.",
}, {
	alert: AlertStorm, name: "summed over replicas", severity: Critical, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return append(addLabel("instance", "a", newRetryingOrigin(900, x)), addLabel("instance", "b", newRetryingOrigin(100, 0.75))...)
	}, firingInput: 0.25, inactiveInput: 0.249,
	firesBy: 15 * second, resolvesBy: 100 * second,
	description: "ORIGIN has a retry ratio of 30%; it pages from 30%. Attempts: 1000.0/s.",
}, {
	alert: AlertStormManyPoPs, name: "paging PoPs", severity: Critical, labels: globalAlertLabels,
	buildInput: func(n float64) []seriesSpec { return repeatAcross("pop", int(n), newRetryingOrigin(1000, 0.35)) }, firingInput: 5, inactiveInput: 4,
	firesBy: 15 * second, resolvesBy: 170 * second,
	description: "ORIGIN has a retry ratio above 15% in 5 PoPs. Attempts: 5000.0/s. Retry ratio: 35%.",
}, {
	alert: AlertStormManyPoPs, name: "warning PoPs", severity: Critical, labels: globalAlertLabels,
	buildInput: func(x float64) []seriesSpec { return repeatAcross("pop", 6, newRetryingOrigin(1000, x)) }, firingInput: 0.16, inactiveInput: 0.15,
	firesBy: 45 * second, resolvesBy: 100 * second,
	description: "ORIGIN has a retry ratio above 15% in 6 PoPs. Attempts: 6000.0/s. Retry ratio: 16%.",
}, {
	alert: AlertStormManyPoPs, name: "quiet PoPs", severity: Critical, labels: globalAlertLabels,
	buildInput: func(x float64) []seriesSpec { return repeatAcross("pop", 30, newRetryingOrigin(0.3, x)) }, firingInput: 0.31, inactiveInput: 0.29,
	firesBy: 75 * second, resolvesBy: 135 * second,
	description: "ORIGIN has a retry ratio above 15% in 30 PoPs. Attempts: 9.0/s. Retry ratio: 31%.",
}, {
	alert: AlertStormManyOrigins, name: "ratio", severity: Critical, labels: mergeLabels(originAlertLabels, sourceAlertLabels),
	buildInput: func(x float64) []seriesSpec { return repeatAcross("origin", 30, newRetryingOrigin(0.6, x)) }, firingInput: 0.31, inactiveInput: 0.29,
	firesBy: 75 * second, resolvesBy: 135 * second,
	description: `30 quiet origins of source "nginx"IN_POP each have a retry ratio above 15%. Together the quiet origins are at 30% or more. Attempts: 18.0/s. Retry ratio: 31%.`,
}, {
	alert: AlertStormManyOrigins, name: "count, with a busy healthy origin", severity: Critical, labels: mergeLabels(originAlertLabels, sourceAlertLabels),
	buildInput: func(n float64) []seriesSpec {
		return append(repeatAcross("origin", int(n), newRetryingOrigin(2.4, 0.5)), newRetryingOrigin(1000, 0.01)...)
	}, firingInput: 5, inactiveInput: 4,
	firesBy: 60 * second, resolvesBy: 135 * second,
	description: `5 quiet origins of source "nginx"IN_POP each have a retry ratio above 15%. Together the quiet origins are at 30% or more. Attempts: 12.0/s. Retry ratio: 50%.`,
}, {
	alert: AlertStormManyOrigins, name: "retries per second", severity: Critical, labels: mergeLabels(originAlertLabels, sourceAlertLabels),
	buildInput: func(x float64) []seriesSpec { return repeatAcross("origin", 10, newRetryingOrigin(x, 0.5)) }, firingInput: 1.2, inactiveInput: 0.9,
	firesBy: 60 * second, resolvesBy: 135 * second,
	description: `10 quiet origins of source "nginx"IN_POP each have a retry ratio above 15%. Together the quiet origins are at 30% or more. Attempts: 12.0/s. Retry ratio: 50%.`,
}, {
	alert: AlertStormManyPoPs, name: "pop on both the exporter and the target", severity: Critical, labels: globalAlertLabels,
	buildInput: func(n float64) (all []seriesSpec) {
		for _, s := range repeatAcross("pop", int(n), newRetryingOrigin(100, 0.5)) {
			all = append(all, s.withLabel("exported_pop", s.labels["pop"]))
		}
		return all
	}, firingInput: 5, inactiveInput: 4,
	firesBy: 15 * second, resolvesBy: 170 * second,
	description: "ORIGIN has a retry ratio above 15% in 5 PoPs. Attempts: 500.0/s. Retry ratio: 50%.",
}, {
	alert: AlertOriginFailing, name: "behind a cache", severity: Critical, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return []seriesSpec{newEdgeRequests("2xx", 1000, 1000-x), newEdgeRequests("5xx", 0, x),
			newOriginRequests("success", 100, 100-x), newOriginRequests("failure", 0, x)}
	}, firingInput: 51, inactiveInput: 50,
	firesBy: 45 * second, resolvesBy: 100 * second,
	description: "ORIGIN fails 51% of the requests that need it (5xx, or the client gave up), above 50%. Client requests failing: 5.1%.",
}, {
	alert: AlertOriginFailing, name: "in a log that shows only statuses", severity: Critical, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return []seriesSpec{newEdgeRequests("2xx", 100, 90-x), newEdgeRequests("4xx", 0, 10), newEdgeRequests("5xx", 0, x-20), newEdgeRequests("aborted", 0, 20)}
	}, firingInput: 51, inactiveInput: 50,
	firesBy: 45 * second, resolvesBy: 100 * second,
	description: "ORIGIN fails 51% of the requests that need it (5xx, or the client gave up), above 50%. Client requests failing: 51%.",
}}

const failingHost = "10.0.0.3:80"

func newFailingHost(incident float64) seriesSpec {
	return newGauge(metrics.OriginHostFailing, absent, incident).withLabel("host", failingHost)
}

var earlyCases = []alertCase{{
	alert: AlertOriginHostFailing, name: "one alert for all replicas", severity: Warning, labels: mergeLabels(originAlertLabels, labels{"host": failingHost}),
	buildInput: func(x float64) []seriesSpec {
		return repeatAcross("instance", 2, []seriesSpec{newFailingHost(x), newOriginRequests("success", 50, 50)})
	}, firingInput: 1, inactiveInput: absent,
	firesBy: 45 * second, resolvesBy: 15 * second,
	description: `ORIGIN has a host that fails far more often than the others: "10.0.0.3:80".`,
}, {
	alert: AlertOriginHostFailing, name: "not for a junk Host name", severity: Warning, labels: mergeLabels(originAlertLabels, labels{"host": failingHost}),
	buildInput: func(x float64) []seriesSpec {
		return []seriesSpec{newFailingHost(1), newOriginRequests("success", x, x), newOriginRequests("failure", 2, 2)}
	}, firingInput: 0.35, inactiveInput: 0.32,
	firesBy: 45 * second, resolvesBy: 15 * second,
	description: `ORIGIN has a host that fails far more often than the others: "10.0.0.3:80".`,
}, {
	alert: AlertOriginHostFailing, name: "host on both the exporter and the target", severity: Warning,
	labels: mergeLabels(originAlertLabels, labels{"host": "edge-1", "exported_host": failingHost}),
	buildInput: func(x float64) []seriesSpec {
		return addLabel("host", "edge-1", []seriesSpec{newFailingHost(x).withLabel("exported_host", failingHost), newOriginRequests("success", 50, 50)})
	}, firingInput: 1, inactiveInput: absent,
	firesBy: 45 * second, resolvesBy: 15 * second,
	description: `ORIGIN has a host that fails far more often than the others: "10.0.0.3:80".`,
}, {
	alert: AlertOriginQueueing, severity: Warning, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return []seriesSpec{newGauge(metrics.OriginQueue, 0, x), newGauge(metrics.OriginQueue, 0, 0.2).withLabel("instance", "b")}
	}, firingInput: 0.31, inactiveInput: 0.3,
	firesBy: 15 * second, resolvesBy: 5 * second,
	description: "ORIGIN keeps a typical attempt waiting for about 310ms, past the hedge delay of 300ms.",
}, {
	alert: AlertLatencyGapWidening, name: "a small gap must rise by 300 ms", severity: Warning, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return append(newLatencyHistogram(metrics.OriginFirstByte, 0.1, x), newLatencyHistogram(metrics.EdgeDuration, 0.02, 0.02)...)
	}, firingInput: 0.6, inactiveInput: 0.41,
	firesBy: 2 * minute, resolvesBy: 3 * minute,
	description: "ORIGIN has a latency gap (origin p95 minus edge p50) of 0.5 s, over twice that of the last hour.",
}, {
	alert: AlertLatencyGapWidening, name: "a large gap must double", severity: Warning, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return append(newLatencyHistogram(metrics.OriginFirstByte, 1, x), newLatencyHistogram(metrics.EdgeDuration, 0.02, 0.02)...)
	}, firingInput: 3, inactiveInput: 1.95,
	firesBy: 2 * minute, resolvesBy: 3 * minute,
	description: "ORIGIN has a latency gap (origin p95 minus edge p50) of 2.8 s, over twice that of the last hour.",
}, {
	alert: AlertOriginSilent, name: "while the cache still serves hits", severity: Warning, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return []seriesSpec{newCounter(metrics.OriginAttempts, 100, x), newEdgeRequests("2xx", 1000, 900)}
	}, firingInput: 1.9, inactiveInput: 2.1,
	firesBy: 25 * second, resolvesBy: 15 * second,
	description: "ORIGIN had 100 requests/s and now has next to none. A proxy logs a request only when it ends, so the origin may hang.",
}, {
	alert: AlertOriginSilent, name: "in a log without attempts", severity: Warning, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec { return []seriesSpec{newEdgeRequests("2xx", x, 0)} }, firingInput: 6, inactiveInput: 4.9,
	firesBy: 45 * second, resolvesBy: 15 * second,
	description: "ORIGIN had 6 requests/s and now has next to none. A proxy logs a request only when it ends, so the origin may hang.",
}, {
	alert: AlertOriginSilent, name: "unless a breaker is the cause", severity: Warning, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return []seriesSpec{newCounter(metrics.OriginAttempts, 100, 0), newRejections("no_healthy_host", x)}
	}, firingInput: 0, inactiveInput: 100,
	firesBy: 25 * second, resolvesBy: 15 * second,
	description: "ORIGIN had 100 requests/s and now has next to none. A proxy logs a request only when it ends, so the origin may hang.",
}, {
	alert: AlertBurst, name: "ratio", severity: Info, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return newRetryingOrigin(1000, 0.01, newGauge(metrics.OriginPeakRetries, 20, x))
	}, firingInput: 425, inactiveInput: 424,
	firesBy: 15 * second, resolvesBy: 15 * second,
	description: "ORIGIN got 425 retries in one second from one proxy, which is a retry ratio of 30% or more at its usual traffic.",
}, {
	alert: AlertBurst, name: "size", severity: Info, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return repeatAcross("instance", 3, newRetryingOrigin(2, 0.01, newGauge(metrics.OriginPeakRetries, 1, x)))
	}, firingInput: 20, inactiveInput: 19,
	firesBy: 15 * second, resolvesBy: 15 * second,
	description: "ORIGIN got 20 retries in one second from one proxy, which is a retry ratio of 30% or more at its usual traffic.",
}, {
	alert: AlertWaves, severity: Info, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return repeatAcross("instance", 2, []seriesSpec{newGauge(metrics.OriginRetryWaves, 0, x)})
	}, firingInput: 3, inactiveInput: 2,
	firesBy: 30 * second, resolvesBy: 15 * second,
	description: "ORIGIN got 3 separate waves of retries in a minute.",
}}

var safeguardCases = []alertCase{{
	alert: AlertBudgetNotHolding, severity: Info, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec { return newRetryingOrigin(1000, x) }, firingInput: 0.081, inactiveInput: 0.08,
	firesBy: 45 * second, resolvesBy: 15 * second,
	description: "ORIGIN has a retry ratio of 8.1%, above 8% for 30s.",
}, {
	alert: AlertBudgetExhausted, severity: Warning, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return []seriesSpec{newRejections("retry_budget", x), newRejections("rate_limit", 50)}
	}, firingInput: 1.1, inactiveInput: 0.99,
	firesBy: minute, resolvesBy: 30 * second,
	description: "ORIGIN has 1.1 retries/s turned down by the budget.",
}, {
	alert: AlertRateOverCap, severity: Warning, labels: mergeLabels(globalAlertLabels, labels{"job": "", "source": ""}),
	buildInput: func(x float64) []seriesSpec { return repeatAcross("pop", 10, newRetryingOrigin(1000, x)) }, firingInput: 0.051, inactiveInput: 0.049,
	firesBy: 45 * second, resolvesBy: 15 * second,
	description: "ORIGIN gets 510 retries/s in all, above its cap of 500.",
}, {
	alert: AlertBreakerOpen, severity: Warning, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return []seriesSpec{newRejections("no_healthy_host", x), newRejections("overflow", 0.5), newRejections("rate_limit", 50)}
	}, firingInput: 0.6, inactiveInput: 0.49,
	firesBy: minute, resolvesBy: 30 * second,
	description: "ORIGIN has 1.1 tries/s turned down, because no host is up or a concurrency cap is full.",
}, {
	alert: AlertBreakerDueToOpen, name: "ratio", severity: Info, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return newRetryingOrigin(100, 0.01, newFailures("timeout", x), newFailures("status", 20))
	}, firingInput: 30, inactiveInput: 29,
	firesBy: 45 * second, resolvesBy: 15 * second,
	description: "ORIGIN fails 50% of its attempts; a breaker should open at 50%.",
}, {
	alert: AlertBreakerDueToOpen, name: "unless it is open", severity: Info, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return newRetryingOrigin(100, 0.01, newFailures("timeout", 60), newRejections("overflow", x))
	}, firingInput: 0.9, inactiveInput: 2,
	firesBy: 45 * second, resolvesBy: 15 * second,
	description: "ORIGIN fails 60% of its attempts; a breaker should open at 50%.",
}, {
	alert: AlertNoLoadShedding, name: "stale", severity: Info, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return newRetryingOrigin(1000, 0.2, newEdgeRequests("2xx", 1000, 1000), newCacheResults("stale", 100, x))
	}, firingInput: 149, inactiveInput: 151,
	firesBy: 45 * second, resolvesBy: 15 * second,
	description: "ORIGIN has a retry ratio of 20%, while stale serving is flat and under 5% of requests are rejected.",
}, {
	alert: AlertNoLoadShedding, name: "rejections", severity: Info, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return newRetryingOrigin(1000, 0.2, newEdgeRequests("2xx", 1000, 1000), newCacheResults("hit", 9, 9),
			newCacheResults("stale", 0, 0), newRejections("overflow", x))
	}, firingInput: 49, inactiveInput: 51,
	firesBy: 45 * second, resolvesBy: 15 * second,
	description: "ORIGIN has a retry ratio of 20%, while stale serving is flat and under 5% of requests are rejected.",
}, {
	alert: AlertNoLoadShedding, name: "only with a cache", severity: Info, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return newRetryingOrigin(1000, 0.2, newEdgeRequests("2xx", 1000, 1000), newCacheResults("hit", x, x),
			newCacheResults("stale", 0, 0), newCacheResults("bypass", 500, 500))
	}, firingInput: 1, inactiveInput: 0,
	firesBy: 45 * second, resolvesBy: 15 * second,
	description: "ORIGIN has a retry ratio of 20%, while stale serving is flat and under 5% of requests are rejected.",
}, {
	alert: AlertStaleHitRateLow, name: "rate", severity: Warning, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return newRetryingOrigin(1000, 0.1, newCacheResults("stale", x, x), newCacheResults("expired", 100-x, 100-x))
	}, firingInput: 84, inactiveInput: 85,
	firesBy: 45 * second, resolvesBy: 15 * second,
	description: "ORIGIN is in trouble, and only 84% of the requests for an expired object get it at once, below 85%.",
}, {
	alert: AlertStaleHitRateLow, name: "only during an incident", severity: Warning, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return newRetryingOrigin(100, 0.01, newFailures("status", x), newCacheResults("stale", 0, 0), newCacheResults("expired", 50, 50))
	}, firingInput: 9, inactiveInput: 8,
	firesBy: minute, resolvesBy: 15 * second,
	description: "ORIGIN is in trouble, and only 0% of the requests for an expired object get it at once, below 85%.",
}, {
	alert: AlertHedgingExcessive, name: "own", severity: Warning, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return newRetryingOrigin(1000, 0.06, newCounter(metrics.OriginHedges, 0, x))
	}, firingInput: 51, inactiveInput: 50,
	firesBy: minute, resolvesBy: 15 * second,
	description: "ORIGIN has 5.1% of its traffic in hedges, above 5%.",
}, {
	alert: AlertHedgingExcessive, name: "front", severity: Warning, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return []seriesSpec{newEdgeRequests("2xx", 1000, 1000), newCounter(metrics.EdgeFrontHedges, 0, x)}
	}, firingInput: 51, inactiveInput: 50,
	firesBy: minute, resolvesBy: 15 * second,
	description: "ORIGIN has 5.1% of its traffic in hedges, above 5%.",
}, {
	alert: AlertHedgingSlowOrigin, severity: Warning, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return append(newRetryingOrigin(100, 0.03, newCounter(metrics.OriginHedges, 0, 3)), newLatencyHistogram(metrics.OriginFirstByte, x, x)...)
	}, firingInput: 0.42, inactiveInput: 0.39,
	firesBy: minute, resolvesBy: 30 * second,
	description: "ORIGIN still gets hedges at a median time to first byte of 210ms, above 200ms.",
}, {
	alert: AlertUnsafeRequests, severity: Warning, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec { return []seriesSpec{newCounter(metrics.OriginUnsafeRetries, 0, x)} }, firingInput: 0.02, inactiveInput: 0,
	firesBy: 15 * second, resolvesBy: 15*minute + 15*second,
	description: "ORIGIN got about 2 non-idempotent requests a second time in 15m, with no idempotency key or precondition.",
}, {
	alert: AlertTierAmplification, name: "seen in one log", severity: Warning, labels: originAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return newRetryingOrigin(1000, 0.2, newEdgeRequests("2xx", 800, 800), newCounter(metrics.EdgeFrontRetries, 0, 800*x))
	}, firingInput: 0.4, inactiveInput: 0.37,
	firesBy: minute, resolvesBy: 15 * second,
	description: "ORIGIN has its load multiplied 2.1 times by the retries of two or more tiers, above 2.",
}, {
	alert: AlertTierAmplification, name: "seen by two exporters", severity: Warning,
	labels: labels{"instance": "", "job": "", "source": "", "tier": "", "route": ""},
	buildInput: func(x float64) []seriesSpec {
		return append(addLabel("tier", "edge", newRetryingOrigin(1000, 0.6)),
			addLabel("source", "varnish", addLabel("tier", "shield", newRetryingOrigin(1000, x)))...)
	}, firingInput: 0.1, inactiveInput: 0.08,
	firesBy: 45 * second, resolvesBy: 15 * second,
	description: "ORIGIN has its load multiplied 2.8 times by the retries of two or more tiers, above 2.",
}}

func newLineCounter(baseline, incident float64) seriesSpec {
	return newCounter(metrics.Lines, baseline, incident).asSourceSeries()
}

var exporterCases = []alertCase{{
	alert: AlertExporterDown, name: "identified by build info, in any job", severity: Warning, labels: targetAlertLabels,
	buildInput: func(buildInfo float64) []seriesSpec {
		return []seriesSpec{newGauge("up", 1, 0).asTargetSeries(), newGauge(metrics.BuildInfo, buildInfo, absent).asTargetSeries()}
	}, firingInput: 1, inactiveInput: absent,
	firesBy: 2*minute + 30*second, resolvesBy: 30 * second,
	description: `The exporter on edge-1:10183 does not answer (job "proxies"IN_POP).`,
}, {
	alert: AlertExporterDown, name: "a whole job leaves service discovery", severity: Warning,
	labels: mergeLabels(targetAlertLabels, labels{"instance": "", "tier": "", "namespace": ""}),
	buildInput: func(otherTarget float64) []seriesSpec {
		return []seriesSpec{
			newGauge("up", 1, absent).asTargetSeries(), newGauge(metrics.BuildInfo, 1, absent).asTargetSeries(),
			newGauge("up", 1, otherTarget).asTargetSeries().withLabel("instance", "b"),
			newGauge(metrics.BuildInfo, 1, otherTarget).asTargetSeries().withLabel("instance", "b"),
		}
	}, firingInput: absent, inactiveInput: 1,
	firesBy: 2*minute + 30*second, resolvesBy: 30 * second,
	description: `Every exporter has left service discovery (job "proxies"IN_POP).`,
}, {
	alert: AlertExporterBlind, severity: Warning, labels: mergeLabels(sourceAlertLabels, labels{"signal": "retries"}),
	buildInput: func(x float64) []seriesSpec {
		return []seriesSpec{
			newLineCounter(x, x),
			newGauge(metrics.SignalAvailable, 1, 0).asSourceSeries().withLabel("signal", "retries"),
			newGauge(metrics.SignalAvailable, 0, 0).asSourceSeries().withLabel("signal", "stale"),
		}
	}, firingInput: 0.1, inactiveInput: 0,
	firesBy: 5*minute + 30*second, resolvesBy: 30 * second,
	description: "SOURCE has lines that do not show retries.",
}, {
	alert: AlertExporterParseErrors, severity: Warning, labels: sourceAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return []seriesSpec{newLineCounter(1000, 1000), newCounter(metrics.ParseErrors, 0, x).asSourceSeries()}
	}, firingInput: 11, inactiveInput: 10,
	firesBy: 11 * minute, resolvesBy: minute,
	description: "SOURCE cannot parse 1.1% of its lines, above 1%.",
}, {
	alert: AlertExporterAllLinesSkipped, severity: Warning, labels: sourceAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return []seriesSpec{newLineCounter(100, 100), newCounter(metrics.SkippedLines, 50, x).asSourceSeries()}
	}, firingInput: 100, inactiveInput: 99,
	firesBy: 12 * minute, resolvesBy: minute,
	description: "SOURCE skips every line as a message of the proxy.",
}, {
	alert: AlertExporterFallingBehind, severity: Warning, labels: sourceAlertLabels,
	buildInput: func(x float64) []seriesSpec { return []seriesSpec{newGauge(metrics.LagSeconds, 0, x).asSourceSeries()} }, firingInput: 11, inactiveInput: 10,
	firesBy: 90 * second, resolvesBy: 30 * second,
	description: "SOURCE has not caught up with its log for 11s, above 10s.",
}, {
	alert: AlertExporterSourceSilent, name: "for as long as it lasts", severity: Warning, labels: sourceAlertLabels,
	buildInput: func(x float64) []seriesSpec { return []seriesSpec{newLineCounter(x, 0)} }, firingInput: 6, inactiveInput: 4.9,
	firesBy: 11 * minute, resolvesBy: 30 * second,
	description: "SOURCE has had no line for 5m or more. It was busy before, or has no log open.",
}, {
	alert: AlertExporterSourceSilent, name: "no log is open", severity: Warning, labels: sourceAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return []seriesSpec{newLineCounter(0.1, 0), newGauge(metrics.OpenInputs, 1, x).asSourceSeries()}
	}, firingInput: 0, inactiveInput: 1,
	firesBy: 6*minute + 30*second, resolvesBy: 30 * second,
	description: "SOURCE has had no line for 5m or more. It was busy before, or has no log open.",
}, {
	alert: AlertExporterLimitReached, severity: Warning, labels: mergeLabels(sourceAlertLabels, labels{"limit": "origins"}),
	buildInput: func(x float64) []seriesSpec {
		return []seriesSpec{newCounter(metrics.LimitHits, 0, x).asSourceSeries().withLabel("limit", "origins")}
	}, firingInput: 0.02, inactiveInput: 0,
	firesBy: 30 * second, resolvesBy: 10*minute + 30*second,
	description: "SOURCE hit its bound on origins about 2 times in 10m.",
}, {
	alert: AlertExporterLostLines, severity: Warning, labels: sourceAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return []seriesSpec{newGauge(metrics.LastLogGap, absent, x).asSourceSeries()}
	}, firingInput: warmUp.Seconds(), inactiveInput: (warmUp - 10*minute).Seconds(),
	firesBy: 30 * second, resolvesBy: 30 * second,
	description: "SOURCE found part of a log file deleted, truncated or skipped before it was read.",
}, {
	alert: AlertExporterStorageFailing, severity: Warning, labels: mergeLabels(sourceAlertLabels, labels{"reason": "unwritable"}),
	buildInput: func(x float64) []seriesSpec {
		return []seriesSpec{newGauge(metrics.StorageProblem, 0, x).asSourceSeries().withLabel("reason", "unwritable"),
			newGauge(metrics.StorageProblem, 1, 1).asSourceSeries().withLabel("reason", "corrupt")}
	}, firingInput: 1, inactiveInput: 0,
	firesBy: 5*minute + 30*second, resolvesBy: 30 * second,
	description: "SOURCE has a checkpoint that is unwritable.",
}, {
	alert: AlertExporterReloadFailed, severity: Warning, labels: targetAlertLabels,
	buildInput: func(x float64) []seriesSpec {
		return []seriesSpec{newGauge(metrics.ReloadSuccessful, 1, x).asTargetSeries()}
	}, firingInput: 0, inactiveInput: 1,
	firesBy: 5*minute + 30*second, resolvesBy: 30 * second,
	description: "The exporter on edge-1:10183IN_POP refused its new config.",
}}
