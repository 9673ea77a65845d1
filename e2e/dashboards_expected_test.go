//go:build e2e

package e2e

import (
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"retry-exporter/metrics"
	"retry-exporter/rules"
)

const (
	dashBaselineOffset = time.Minute
	// The sentinels that a table cell holds instead of a value.
	dashNotInLog, dashTooFewAttempts = -1, -2
)

var (
	dashTierLabels    = []string{"job", "source", "tier"}
	dashOriginLabels  = []string{"job", "source", "tier", "origin"}
	dashReplicaLabels = []string{"job", "source", "tier", "pop", "instance"}
)

func appendDashLabels(labels []string, extraLabels ...string) []string {
	return slices.Concat(labels, extraLabels)
}

// dashPanelExpectation holds the expected results of a panel's queries.
type dashPanelExpectation struct {
	// missingSignals is the result of the query for missing signals. queries has the others, in order.
	missingSignals dashVector
	queries        []dashExpectation
}

func expectDashQueries(queries ...dashExpectation) dashPanelExpectation {
	return dashPanelExpectation{queries: queries}
}

// expectGraph expects queries, and a legend entry for each of signals that a selected source lacks.
func (o dashOracle) expectGraph(signals string, queries ...dashExpectation) dashPanelExpectation {
	missing := o.readInstant(metrics.SignalAvailable, "signal="+signals).filterSamples(func(s *model.Sample) bool { return s.Value == 0 })
	return dashPanelExpectation{missing.intersectOn(o.readInstant(metrics.EdgeRequests), dashReplicaLabels...).
		maxBy("source", "tier", "signal").replaceValues(math.NaN()), queries}
}

// expectPanels returns the expectation for every panel of the dashboard uid, by title.
func (o dashOracle) expectPanels(uid string) map[string]dashPanelExpectation {
	return map[string]func() map[string]dashPanelExpectation{
		rules.DashboardFleet: o.expectFleetPanels, rules.DashboardIncident: o.expectIncidentPanels, rules.DashboardSafeguards: o.expectSafeguardsPanels,
		rules.DashboardBaseline: o.expectBaselinePanels, rules.DashboardExporter: o.expectExporterPanels,
	}[uid]()
}

func (o dashOracle) readEdgeRequests() dashVector {
	return o.readModelRate("EdgeRequests", metrics.EdgeRequests)
}
func (o dashOracle) readAttempts() dashVector {
	return o.readModelRate("Attempts", metrics.OriginAttempts)
}
func (o dashOracle) readRetries() dashVector {
	return o.readModelRate("Retries", metrics.OriginRetries)
}

func (vs dashVector) sumByOrigin() dashVector { return vs.sumBy(dashOriginLabels...) }

// divideOnSharedReplicas divides vs by denominator, each from the replicas that have both.
func (vs dashVector) divideOnSharedReplicas(denominator dashVector) dashVector {
	seriesLabels := appendDashLabels(dashReplicaLabels, "origin")
	return vs.intersectOn(denominator, seriesLabels...).sumByOrigin().divideBy(denominator.intersectOn(vs, seriesLabels...).sumByOrigin())
}

func (o dashOracle) readFirstAttempts() dashVector {
	return o.readAttempts().sumByOrigin().subtractValues(o.readRetries().sumByOrigin())
}

func (o dashOracle) readAmplification() dashVector {
	return o.readAttempts().sumByOrigin().divideBy(o.readFirstAttempts())
}

func (o dashOracle) expectConcurrency() dashExpectation {
	return o.readRate(metrics.OriginAttemptDuration + "_sum").sumByOrigin().expectExactly()
}

func (o dashOracle) expectBudgetRejections() dashExpectation {
	return o.readModelRate("OverBudget", metrics.OriginRejections, "reason=retry_budget").sumByOrigin().expectModelRate()
}

func (o dashOracle) expectFailureRatio() dashExpectation {
	return o.readRate(metrics.OriginFailures).divideOnSharedReplicas(o.readRate(metrics.OriginAttempts)).expectExactly()
}

func (o dashOracle) expectMaximum(gauge string) dashExpectation {
	return o.readMaximum(o.step, gauge).maxBy(dashOriginLabels...).expectExactly()
}

func (o dashOracle) expectRetryRatios() dashPanelExpectation {
	return o.expectGraph("retries", o.readRetries().divideOnSharedReplicas(o.readAttempts()).expectModelRatio(), o.expectMaximum(rules.RecordRatio))
}

// expectBreakdown omits the series that did not increase in the whole time range.
func (o dashOracle) expectBreakdown(metric string, labels []string) dashExpectation {
	slopes := o.readSeries(metric, nil, func(points []model.SamplePair) float64 {
		if points = o.filterWindow(dashTimeRange, points); len(points) > 0 {
			return computePointSlope(points)
		}
		return 0
	})
	return o.readRate(metric).sumBy(labels...).intersectOn(slopes.filterPositive(), labels...).expectExactly()
}

func (o dashOracle) expectFailureReasons() dashPanelExpectation {
	return o.expectGraph("failures|connect_failures|timeouts", o.expectBreakdown(metrics.OriginFailures, appendDashLabels(dashOriginLabels, "reason")))
}

// expectRatioOrSentinel adds a sentinel for the groups that have traffic but no ratio.
func (o dashOracle) expectRatioOrSentinel(ratio dashVector, labels ...string) dashExpectation {
	return ratio.unionWith(o.readInstant(rules.RecordAttempts).sumBy(labels...).replaceValues(dashTooFewAttempts)).
		unionWith(o.readInstant(rules.RecordEdgeRequests).sumBy(labels...).replaceValues(dashNotInLog)).expectExactly()
}

func (o dashOracle) expectAlertRatio(labels ...string) dashExpectation {
	return o.expectRatioOrSentinel(o.readInstant(rules.RecordRatio).maxBy(labels...), labels...)
}

func (o dashOracle) expectRanking(label string) dashPanelExpectation {
	labels := appendDashLabels(dashTierLabels, label)
	requests, attempts, retries := o.readInstant(rules.RecordEdgeRequests).sumBy(labels...),
		o.readInstant(rules.RecordAttempts).sumBy(labels...), o.readInstant(rules.RecordRetries).sumBy(labels...)
	unknown := requests.replaceValues(dashNotInLog)
	return expectDashQueries(o.expectAlertRatio(labels...), o.expectRatioOrSentinel(retries.divideBy(attempts), labels...),
		requests.expectExactly(), attempts.unionWith(unknown).expectExactly(), retries.unionWith(unknown).expectExactly()).addAllOption(labels...)
}

func (p dashPanelExpectation) addAllOption(labels ...string) dashPanelExpectation {
	for i := range p.queries {
		p.queries[i].values = p.queries[i].values.addAllOption(labels...)
	}
	return p
}

func (o dashOracle) expectTopRatioTable() dashPanelExpectation {
	return expectDashQueries(o.expectAlertRatio(appendDashLabels(dashOriginLabels, "pop", "route")...)).addAllOption("tier", "pop", "route")
}

// readAlerts returns the alerts that fired within window, with their numeric severity as the value.
func (o dashOracle) readAlerts(window time.Duration, prefix string) (firing dashVector) {
	for i, severity := range []string{"info", "warning", "critical"} {
		firing = append(firing, o.readMaximum(window, "ALERTS", "alertstate=firing", "severity="+severity).replaceValues(float64(i+1))...)
	}
	return firing.filterSamples(func(s *model.Sample) bool { return strings.HasPrefix(string(s.Metric["alertname"]), prefix) })
}

func (o dashOracle) expectAlertTable(prefix, linkedLabel string) dashPanelExpectation {
	rows := o.readAlerts(0, prefix).maxBy(appendDashLabels(dashReplicaLabels, "alertname", "origin", "route")...)
	return expectDashQueries(rows.addDefaultLabel("job", "All").addDefaultLabel("source", "All").
		addDefaultLabel("pop", "All").addDefaultLabel(linkedLabel, "All").expectExactly())
}

func expectDashZeroCount(values dashVector) dashPanelExpectation {
	return expectDashQueries(values.mapValues(func(v float64) float64 { return 1 - v }).sumBy().expectExactly())
}

func (o dashOracle) expectHealthPanels() map[string]dashPanelExpectation {
	return map[string]dashPanelExpectation{
		"Logs that hide retries": expectDashZeroCount(o.readInstant(metrics.SignalAvailable, "signal=retries")),
		"Exporters down":         expectDashZeroCount(o.resetVariables("source", "tier", "origin", "route").readInstant(rules.RecordUp)),
	}
}

func (o dashOracle) expectFleetPanels() map[string]dashPanelExpectation {
	everyInstance := o.resetVariables("instance")
	expectTopRatioGraph := func(label string) dashPanelExpectation {
		return everyInstance.expectGraph("retries", o.readMaximum(o.step, rules.RecordRatio).
			maxBy(appendDashLabels(dashTierLabels, label)...).expectExactly())
	}
	expectTotal := func(record string) dashExpectation {
		return o.readInstant(record).sumBy(dashTierLabels...).expectExactly()
	}
	pages := o.readInstant("ALERTS", "alertstate=firing", "severity=critical").sumBy()
	expectations := map[string]dashPanelExpectation{
		"Highest retry ratio": expectDashQueries(o.expectAlertRatio()),
		"Pages firing": expectDashQueries(pages.unionWith(o.readInstant(rules.RecordEdgeRequests).
			sumBy().replaceValues(0)).expectExactly()),
		"Firing alerts":                       o.expectAlertTable("Retry", "origin"),
		"Origins by retry ratio":              o.expectRanking("origin"),
		"PoPs by retry ratio":                 o.expectRanking("pop"),
		"Worst origins, PoP by PoP":           o.expectTopRatioTable(),
		"Retry ratio of the 10 worst origins": expectTopRatioGraph("origin"),
		"Retry ratio of the 10 worst PoPs":    expectTopRatioGraph("pop"),
		"Edge requests, attempts and retries, by tier": everyInstance.expectGraph("retries",
			expectTotal(rules.RecordEdgeRequests), expectTotal(rules.RecordAttempts), expectTotal(rules.RecordRetries)),
	}
	maps.Copy(expectations, o.expectHealthPanels())
	return expectations
}

func (o dashOracle) expectIncidentPanels() map[string]dashPanelExpectation {
	failed := slices.Concat(o.readModelRate("ServerErrors", metrics.EdgeRequests), o.readModelRate("Aborted", metrics.EdgeRequests))
	diagnoses := o.readInstant(metrics.OriginDiagnosis).sumBy(appendDashLabels(dashOriginLabels, "pop", "route", "cause", "host", "missing_field")...)
	for _, s := range diagnoses {
		s.Metric["first_step"] = s.Metric["cause"]
	}
	return map[string]dashPanelExpectation{
		"Diagnosis":     expectDashQueries(diagnoses.expectExactly()),
		"Failing hosts": expectDashQueries(o.readInstant(metrics.OriginHostFailing).sumBy(appendDashLabels(dashOriginLabels, "pop", "route", "host")...).expectExactly()),
		"Goodput against attempts": o.expectGraph("origin_requests|retries",
			o.readModelRate("OriginSuccesses", metrics.OriginRequests, "outcome=success").sumByOrigin().expectModelRate(), o.readAttempts().sumByOrigin().expectModelRate()),
		"Retry ratio": o.expectRetryRatios(),
		"Retries, concurrency and stale serving": o.expectGraph("retries|attempt_duration|stale",
			o.readRetries().sumByOrigin().expectModelRate(), o.expectConcurrency(),
			o.readModelRate("Stale", metrics.EdgeCacheResults).divideOnSharedReplicas(o.readEdgeRequests()).expectModelRatio()),
		"Edge requests, attempts and retries": o.expectGraph("retries",
			o.readEdgeRequests().sumByOrigin().expectModelRate(), o.readAttempts().sumByOrigin().expectModelRate(),
			o.readRetries().sumByOrigin().expectModelRate()),
		"Edge requests that failed": o.expectGraph("status", failed.divideOnSharedReplicas(o.readEdgeRequests()).expectModelRatio(),
			o.expectMaximum(rules.RecordFailedShare)),
		"Queue time": o.expectGraph("queue_time", o.expectMaximum(metrics.OriginQueue)),
		"Origin p95 over edge p50": o.expectGraph("first_byte|edge_latency",
			o.readQuantile(0.95, metrics.OriginFirstByte, dashOriginLabels...).expectExactly(),
			o.readQuantile(0.5, metrics.EdgeDuration, dashOriginLabels...).expectExactly()),
		"Retries by cause": o.expectGraph("retry_cause|connect_failures|timeouts",
			o.expectBreakdown(metrics.OriginRetryCauses, appendDashLabels(dashOriginLabels, "cause"))),
		"Amplification by tier":     o.resetVariables("job", "source", "tier", "instance").expectTierAmplification(),
		"Failed attempts by reason": o.expectFailureReasons(),
		"One-second peaks": o.expectGraph("retries|attempt_duration",
			o.expectMaximum(metrics.OriginPeakRetries), o.expectMaximum(metrics.OriginPeakConcurrency)),
		"Worst origins, PoP by PoP": o.expectTopRatioTable(),
	}
}

func (o dashOracle) expectTierAmplification() dashPanelExpectation {
	tiers := o.readAmplification().filterSamples(func(s *model.Sample) bool { return s.Metric["tier"] != "" }).maxBy("origin", "tier")
	multiTierOrigins := tiers.replaceValues(1).sumBy("origin").filterSamples(func(s *model.Sample) bool { return s.Value > 1 })
	product := tiers.aggregateBy([]string{"origin"}, func(a, b float64) float64 { return a * b }).intersectOn(multiTierOrigins, "origin")
	frontAmplification := o.readModelRate("FrontRetries", metrics.EdgeFrontRetries).divideOnSharedReplicas(o.readEdgeRequests()).
		mapValues(func(share float64) float64 { return 1 / (1 - share) })
	return o.expectGraph("retries|front_retries", o.readAmplification().expectModelRatio(),
		frontAmplification.expectModelRatio(), product.expectModelRatio())
}

func (o dashOracle) expectSafeguardsPanels() map[string]dashPanelExpectation {
	readRejections := func(field, reason string) dashVector {
		return o.readModelRate(field, metrics.OriginRejections, "reason="+reason).sumByOrigin().addDefaultLabel("reason", reason)
	}
	expectImproperRate := func(field, reason string) dashExpectation {
		return o.readModelRate(field, metrics.OriginImproperRetries, "reason="+reason).sumByOrigin().expectModelRate()
	}
	foundExpired := o.readRate(metrics.EdgeCacheResults, "result=stale|expired").
		intersectOn(o.readRate(metrics.EdgeCacheResults, "result=expired"), dashReplicaLabels...)
	return map[string]dashPanelExpectation{
		"Budget use": o.expectRetryRatios(),
		"Budget exhaustion": o.expectGraph("retry_budget|exhausted", o.expectBudgetRejections(),
			o.readRate(metrics.OriginExhausted).sumByOrigin().expectExactly()),
		"Attempts that failed": o.expectGraph("failures|retries", o.expectFailureRatio()),
		"Breaker rejections": o.expectGraph("no_healthy_host|overflow|rate_limit",
			slices.Concat(readRejections("NoHost", "no_healthy_host"), readRejections("Overflow", "overflow"),
				readRejections("RateLimited", "rate_limit")).expectModelRate()),
		"Stale hit rate": o.expectGraph("stale|expired",
			o.readRate(metrics.EdgeCacheResults, "result=stale").divideOnSharedReplicas(foundExpired).expectExactly()),
		"Coalescing": o.expectGraph("coalesced|retries", o.readModelRate("Coalesced", metrics.EdgeCoalesced).
			sumByOrigin().expectModelRate(), o.readFirstAttempts().expectModelRate()),
		"Back-off": o.expectGraph("retry_delay",
			o.readQuantile(0.9, metrics.OriginRetryDelay, dashOriginLabels...).expectExactly(),
			o.readQuantile(0.1, metrics.OriginRetryDelay, dashOriginLabels...).expectExactly()),
		"Retry waves": o.expectGraph("waves", o.expectMaximum(metrics.OriginRetryWaves)),
		"Hedges": o.expectGraph("hedges|front_hedges|retries", o.readRate(metrics.OriginHedges).
			divideOnSharedReplicas(o.readRate(metrics.OriginAttempts)).expectExactly(),
			o.readModelRate("FrontHedges", metrics.EdgeFrontHedges).divideOnSharedReplicas(o.readEdgeRequests()).expectModelRatio()),
		"Unsafe and improper retries": o.expectGraph("unsafe_retries|retry_cause|no_retry_mark",
			o.readRate(metrics.OriginUnsafeRetries).sumByOrigin().expectExactly(),
			expectImproperRate("AfterNotFound", "status"), expectImproperRate("AfterMark", "marked")),
		"Retries to the same host": o.expectGraph("same_host|retries", o.readRate(metrics.OriginSameHostRetries).
			divideOnSharedReplicas(o.readRate(metrics.OriginRetries)).expectExactly()),
	}
}

func (o dashOracle) expectBaselinePanels() map[string]dashPanelExpectation {
	earlier := o
	earlier.endTime = o.endTime.Add(-dashBaselineOffset)
	expectComparison := func(signals string, buildExpectation func(dashOracle) dashExpectation) dashPanelExpectation {
		return o.expectGraph(signals, buildExpectation(o), buildExpectation(earlier))
	}
	return map[string]dashPanelExpectation{
		"Edge requests":      expectComparison("", func(o dashOracle) dashExpectation { return o.readEdgeRequests().sumByOrigin().expectModelRate() }),
		"Retry ratio":        expectComparison("retries", func(o dashOracle) dashExpectation { return o.expectRetryRatios().queries[0] }),
		"Amplification":      expectComparison("retries", func(o dashOracle) dashExpectation { return o.readAmplification().expectModelRatio() }),
		"Origin concurrency": expectComparison("attempt_duration", dashOracle.expectConcurrency),
		"Origin p95": expectComparison("first_byte", func(o dashOracle) dashExpectation {
			return o.readQuantile(0.95, metrics.OriginFirstByte, dashOriginLabels...).expectExactly()
		}),
		"Attempts that failed": expectComparison("failures|retries", dashOracle.expectFailureRatio),
		"Retries, budget exhaustions and concurrency": o.expectGraph("retries|retry_budget|attempt_duration",
			o.readRetries().sumByOrigin().expectModelRate(), o.expectBudgetRejections(), o.expectConcurrency()),
		"Alerts in order":           expectDashQueries(o.readAlerts(o.step, "Retry").maxBy("alertname", "origin", "source", "tier").expectExactly()),
		"Failed attempts by reason": o.expectFailureReasons(),
	}
}

func (o dashOracle) expectExporterPanels() map[string]dashPanelExpectation {
	o = o.resetVariables("origin", "route")
	process := o.resetVariables("source", "tier", "pop")
	filterExporters := func(values dashVector) dashVector {
		return values.intersectOn(o.readInstant(metrics.Lines), "job", "instance")
	}
	expectResourceUsage := func(values dashVector) dashPanelExpectation {
		return expectDashQueries(filterExporters(values).maxBy("job").expectExactly())
	}
	expectTotal := func(counter string) dashExpectation {
		return o.readRate(counter).sumBy(dashTierLabels...).expectExactly()
	}
	expectMaximum := func(gauge string) dashExpectation {
		return o.readMaximum(o.step, gauge).maxBy(dashTierLabels...).expectExactly()
	}
	readPerReplica := func(gauge string) dashVector { return o.readInstant(gauge).maxBy(dashReplicaLabels...) }
	parseErrorRatio := o.readRate(metrics.ParseErrors).sumBy(dashReplicaLabels...).divideBy(o.readRate(metrics.Lines).sumBy(dashReplicaLabels...))
	idleSeconds := o.readSeries(metrics.LastLine, nil, func(points []model.SamplePair) float64 {
		return float64(points[len(points)-1].Timestamp.Unix()) - getLastPointValue(points)
	})
	available := o.readInstant(metrics.SignalAvailable)
	expectations := map[string]dashPanelExpectation{
		"Failed reloads": expectDashZeroCount(filterExporters(process.readInstant(metrics.ReloadSuccessful))),
		"Firing alerts":  o.expectAlertTable("RetryExporter", "instance"),
		"Signals available": expectDashQueries(available.sumBy("source", "signal").divideBy(available.replaceValues(1).sumBy("source", "signal")).
			mapValues(func(share float64) float64 { return math.Floor(share) + math.Ceil(share) }).expectExactly()),
		"Replicas": expectDashQueries(readPerReplica(metrics.LagSeconds).expectExactly(),
			parseErrorRatio.intersectOn(readPerReplica(metrics.OpenInputs), dashReplicaLabels...).expectExactly(),
			idleSeconds.maxBy(dashReplicaLabels...).expectExactly(), readPerReplica(metrics.OpenInputs).expectExactly()).addAllOption("tier", "pop"),
		"Lines read":       expectDashQueries(expectTotal(metrics.Lines), expectTotal(metrics.SkippedLines)),
		"Parse errors":     expectDashQueries(parseErrorRatio.maxBy(dashTierLabels...).expectExactly()),
		"Input errors":     expectDashQueries(expectTotal(metrics.InputErrors), expectTotal(metrics.LogGaps)),
		"Storage problems": expectDashQueries(o.readInstant(metrics.StorageProblem).sumBy().expectExactly()),
		"Lag":              expectDashQueries(expectMaximum(metrics.LagSeconds), expectMaximum(metrics.LagBytes)),
		"Bounds reached":   expectDashQueries(o.expectBreakdown(metrics.LimitHits, appendDashLabels(dashTierLabels, "limit"))),
		"Origins kept":     expectDashQueries(expectMaximum(metrics.Origins)),
		"CPU":              expectResourceUsage(process.readRate("process_cpu_seconds_total")),
		"Memory":           expectResourceUsage(process.readMaximum(o.step, "process_resident_memory_bytes")),
		"Series":           expectResourceUsage(process.readMaximum(o.step, "scrape_samples_scraped")),
	}
	maps.Copy(expectations, o.expectHealthPanels())
	return expectations
}
