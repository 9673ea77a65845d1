//go:build e2e

package rules

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
)

// The incident of each test starts after envoyWarmUp.
const (
	envoyWarmUp     = minute
	envoyIncident   = minute
	envoyTestLength = envoyWarmUp + envoyIncident + 2*minute
)

// envoyTraffic is the rate of each counter on one replica, by its name after envoy_cluster_upstream_.
// The rates are model-labelled, from Envoy's source.
type envoyTraffic map[string]float64

// Each has 100 requests/s and a limit of two retries.
var (
	healthyTraffic = envoyTraffic{"rq_total": 100, "rq_retry": 1, "rq_pending_failure_eject": 0, "cx_connect_fail": 0, "rq_cancelled": 0, "rq_retry_limit_exceeded": 0}
	// In stormTraffic, each request succeeds on its first retry.
	stormTraffic = envoyTraffic{"rq_total": 200, "rq_retry": 100}
	deadTraffic  = envoyTraffic{"rq_pending_failure_eject": 300, "cx_connect_fail": 300, "rq_retry": 200, "rq_retry_limit_exceeded": 100}
)

// newEnvoyCluster returns the counters of a cluster that is healthy outside the incident.
func newEnvoyCluster(l labels, incident envoyTraffic, omittedCounters ...string) (series []seriesSpec) {
	for name, baseline := range healthyTraffic {
		if !slices.Contains(omittedCounters, name) {
			series = append(series, seriesSpec{metric: "envoy_cluster_upstream_" + name, labels: l, baseline: baseline, incident: incident[name]})
		}
	}
	return series
}

var (
	envoyTarget = labels{"job": "envoy", "instance": "a:9901"}
	apiCluster  = labels{"envoy_cluster_name": "api"}
	apiAlert    = labels{"job": "envoy", "source": "envoy-stats", "origin": "api"}
)

// buildEnvoyInputs shortens the warm-up of buildInputs to envoyWarmUp.
func buildEnvoyInputs(series []seriesSpec, incidentLength, length time.Duration) []inputSeries {
	const skipped = warmUp - envoyWarmUp
	inputs := buildInputs(series, envoyTarget, incidentLength, skipped+length)
	for i := range inputs {
		inputs[i].Values = strings.Join(strings.Fields(inputs[i].Values)[skipped/Step:], " ")
	}
	return inputs
}

func newEnvoyTest(name string, series []seriesSpec, queries ...queryCheck) ruleTest {
	return ruleTest{Name: name, Interval: promql.FormatDuration(Step), Input: buildEnvoyInputs(series, envoyIncident, envoyTestLength), Queries: queries}
}

// expectInIncident expects these samples of expr, 50 s into the incident.
func expectInIncident(expr string, samples ...expectedSample) queryCheck {
	return queryCheck{Expr: "round(" + expr + ", 0.01)", EvalTime: promql.FormatDuration(envoyWarmUp + 50*second), Expected: samples}
}

func expectEnvoyPage(l labels, from time.Duration) queryCheck {
	return expectFiringThroughout(AlertStorm, Critical, l, envoyWarmUp+from, envoyWarmUp+envoyIncident+75*second)
}

func TestEnvoyStatsUnderEachDistribution(t *testing.T) {
	t.Parallel()
	const istioCluster = "outbound|80||api.shop.svc.cluster.local"
	var tests []ruleTest
	for name, d := range map[string]struct{ cluster, internalCluster, expected labels }{
		"Envoy": {apiCluster, labels{"envoy_cluster_name": "xds_cluster"}, labels{"origin": "api"}},
		"Envoy Gateway": {labels{"envoy_cluster_name": "httproute/shop/api/rule/0", "cluster_name": "k8s-1"},
			labels{"envoy_cluster_name": "prometheus_stats"}, labels{"origin": "httproute/shop/api/rule/0", "cluster_name": "k8s-1"}},
		"Contour": {labels{"envoy_cluster_name": "shop_api_80", "namespace": "projectcontour"},
			labels{"envoy_cluster_name": "projectcontour_contour_8001"}, labels{"origin": "shop_api_80", "namespace": "projectcontour"}},
		"Istio": {labels{"cluster_name": istioCluster}, labels{"cluster_name": "inbound|8080||"}, labels{"origin": istioCluster}},
		"Istio with a target label cluster_name": {labels{"cluster_name": "k8s-1", "exported_cluster_name": istioCluster},
			labels{"cluster_name": "k8s-1", "exported_cluster_name": "xds-grpc"}, labels{"origin": istioCluster, "cluster_name": "k8s-1"}},
		"Consul": {labels{"envoy_cluster_name": "v2", "consul_destination_service": "api", "consul_destination_service_subset": "v2",
			"consul_destination_target": "v2.api.default.dc1", "consul_destination_datacenter": "dc1", "consul_source_service": "web"},
			labels{"envoy_cluster_name": "local_app"}, labels{"origin": "api", "consul_destination_datacenter": "dc1", "consul_source_service": "web"}},
	} {
		expected := mergeLabels(apiAlert, d.expected)
		buildTest := func(state string, traffic envoyTraffic, attempts, ratio float64, queries ...queryCheck) ruleTest {
			return newEnvoyTest(name+": "+state, slices.Concat(
				newEnvoyCluster(mergeLabels(d.cluster, labels{"pod": "a"}), traffic),
				newEnvoyCluster(mergeLabels(d.cluster, labels{"pod": "b", "instance": "b:9901"}), traffic),
				newEnvoyCluster(d.internalCluster, stormTraffic),
			), append(queries, expectInIncident(RecordAttempts, expectedSample{expected.String(), attempts}),
				expectInIncident(RecordRatio, expectedSample{expected.String(), ratio}))...)
		}
		pages := []queryCheck{expectInactiveThroughout(AlertStorm, Critical, 0, envoyWarmUp), expectEnvoyPage(expected, 15*second),
			expectInactiveThroughout(AlertStorm, Critical, envoyWarmUp+envoyIncident+95*second, envoyTestLength)}
		storm := buildTest("storm", stormTraffic, 400, 0.5, pages...)
		storm.Alerts = []alertCheck{{AlertStorm, promql.FormatDuration(envoyWarmUp + 20*second), []expectedAlert{{mergeLabels(expected, labels{"severity": "critical"}), annotations{
			"An origin is in a retry storm.",
			"Origin " + strconv.Quote(expected["origin"]) + " has a retry ratio of 50%; it pages from 30%. Attempts: 400.0/s." +
				" Envoy's counters do not give the cause; /clusters on its admin interface lists each host's errors." +
				" First step: see whether one host is down or all are slow. Remove a dead host. If all are slow, turn retries off and serve stale.",
			"http://localhost:10183/runbooks/RetryStorm",
			"http://localhost:3000/d/retry-fleet?from=now-30m&to=now&var-job=envoy&var-source=envoy-stats&var-origin=" + url.QueryEscape(expected["origin"]),
		}}}}}
		tests = append(tests, storm, buildTest("dead", deadTraffic, 600, 0.67, pages...),
			buildTest("healthy", healthyTraffic, 200, 0.01, expectFiredAlerts(envoyTestLength, nil)))
	}
	runPromtool(t, generateGroups(t, newEnvoyOptions(), AlertStorm), Step, tests)
}

func TestEnvoyStatsCountAttempts(t *testing.T) {
	t.Parallel()
	optionalCounters := []string{"rq_pending_failure_eject", "cx_connect_fail", "rq_cancelled", "rq_retry_limit_exceeded"}
	buildTest := func(name string, traffic envoyTraffic, ratio float64, omittedCounters ...string) ruleTest {
		return newEnvoyTest(name, newEnvoyCluster(apiCluster, traffic, omittedCounters...), expectInIncident(RecordRatio, expectedSample{apiAlert.String(), ratio}))
	}
	noRecords := expectInIncident(RecordAttempts + " or " + RecordRetries)
	slowScrape := newEnvoyTest("a 60 s scrape", nil, queryCheck{RecordRatio + " * 1", "3m30s", []expectedSample{{apiAlert.String(), 0.6667}}})
	slowScrape.Interval = "1m"
	for counter, values := range map[string]string{envoyConnected: "0+0x5", envoyRetries: "0+12000x5", envoyEjected: "0+18000x5"} {
		slowScrape.Input = append(slowScrape.Input, inputSeries{counter + mergeLabels(envoyTarget, apiCluster).String(), values})
	}
	options := newEnvoyOptions()
	options.JobSelector, options.EnvoySelector = `job="exporters"`, `job="envoy"`
	runPromtool(t, generateGroups(t, options, RecordRatio), Step, []ruleTest{
		buildTest("one dead host of two", envoyTraffic{"rq_total": 100, "rq_pending_failure_eject": 50, "cx_connect_fail": 50, "rq_retry": 50}, 0.33),
		buildTest("retries time out while they connect", envoyTraffic{"rq_pending_failure_eject": 100, "cx_connect_fail": 200, "rq_cancelled": 100, "rq_retry": 100}, 0.5),
		buildTest("HTTP/2 connections close", envoyTraffic{"rq_total": 200, "rq_pending_failure_eject": 100, "rq_retry": 100}, 0.5),
		buildTest("dead, with only the retry counters", deadTraffic, 0.67, optionalCounters[:3]...),
		buildTest("dead, with no optional counter", deadTraffic, 1, optionalCounters...),
		newEnvoyTest("no total", newEnvoyCluster(apiCluster, stormTraffic, "rq_total"), noRecords),
		newEnvoyTest("no retry counter", newEnvoyCluster(apiCluster, stormTraffic, "rq_retry"), noRecords),
		newEnvoyTest("outside the selector", addLabel("job", "other", newEnvoyCluster(apiCluster, stormTraffic)), noRecords),
		newEnvoyTest("an unused cluster", addLabel("envoy_cluster_name", "api", []seriesSpec{newCounter(envoyConnected, 0, 0), newCounter(envoyRetries, 0, 0)}), noRecords),
		slowScrape,
	})
}

func TestEnvoyStatsBesideLogs(t *testing.T) {
	t.Parallel()
	logLabels := labels{"job": "envoy", "source": "envoy", "origin": "api"}
	newLog := func(l labels, ratio float64) (series []seriesSpec) {
		for _, s := range newRetryingOrigin(200, ratio) {
			s.labels = mergeLabels(logLabels, l)
			series = append(series, s)
		}
		return series
	}
	storm := newEnvoyCluster(apiCluster, stormTraffic)
	noEnvoyStorm := expectFiredAlerts(envoyTestLength, []string{fromEnvoyStats, `alertname=~"RetryStorm.*"`})
	nodeLabels := labels{"namespace": "monitoring", "workload_namespace": "shop"}

	// The log is written 10 s late.
	lateLog := newEnvoyTest("both show the storm", storm, noEnvoyStorm, expectEnvoyPage(logLabels, 25*second),
		expectFiredAlerts(envoyTestLength, []string{`alertname="RetryRateOverCap"`}))
	for _, input := range buildEnvoyInputs(newLog(nil, 0.5), envoyIncident, envoyTestLength) {
		lateLog.Input = append(lateLog.Input, inputSeries{input.Series, "_ _ " + input.Values})
	}

	var spread []seriesSpec
	for i := range 6 {
		if l := (labels{"pop": strconv.Itoa(i)}); i < 3 {
			spread = append(spread, newLog(l, 0.5)...)
		} else {
			spread = append(spread, newEnvoyCluster(mergeLabels(apiCluster, l), stormTraffic)...)
		}
	}
	options := newEnvoyOptions()
	options.Thresholds.RetryRateCap = 150
	runPromtool(t, generateGroups(t, options, AlertStorm, AlertStormManyPoPs, AlertRateOverCap), Step, []ruleTest{
		lateLog,
		newEnvoyTest("an exporter on the node", slices.Concat(addLabel("namespace", "shop", storm), newLog(nodeLabels, 0.5)),
			noEnvoyStorm, expectEnvoyPage(mergeLabels(logLabels, labels{"namespace": "monitoring"}), 15*second)),
		newEnvoyTest("a healthy log with the same origin", slices.Concat(storm, newLog(nil, 0.01)), expectEnvoyPage(apiAlert, 45*second),
			expectInIncident(RecordRatio, expectedSample{apiAlert.String(), 0.5}, expectedSample{logLabels.String(), 0.01})),
		newEnvoyTest("a log in another namespace", slices.Concat(storm, newLog(labels{"namespace": "staging"}, 0.01)), expectEnvoyPage(apiAlert, 15*second)),
		newEnvoyTest("three PoPs of each kind", spread, expectFiredAlerts(envoyTestLength, nil, AlertStorm, AlertRateOverCap)),
	})
}

func TestEnvoyStatsInSpreadStorms(t *testing.T) {
	t.Parallel()
	buildTest := func(name string, clusterCount, logCount int, alerts ...string) ruleTest {
		var series []seriesSpec
		for i := range clusterCount {
			series = append(series, addLabel("envoy_cluster_name", fmt.Sprint("api", i), []seriesSpec{newCounter(envoyConnected, 4, 4), newCounter(envoyRetries, 0, 2)})...)
		}
		for i := range logCount {
			series = append(series, addLabel("source", "envoy", addLabel("origin", fmt.Sprint("api", 4-i), newRetryingOrigin(4, 0.5)))...)
		}
		return newEnvoyTest(name, series, expectFiredAlerts(envoyTestLength, []string{fromEnvoyStats, `severity="critical"`}, alerts...))
	}
	var pops []seriesSpec
	for i := range 5 {
		pops = append(pops, newEnvoyCluster(mergeLabels(apiCluster, labels{"pop": strconv.Itoa(i)}), stormTraffic)...)
	}
	runPromtool(t, generateGroups(t, newEnvoyOptions(), AlertStorm, AlertStormManyOrigins, AlertStormManyPoPs), Step, []ruleTest{
		buildTest("five quiet clusters", 5, 0, AlertStormManyOrigins),
		buildTest("the same five in a log", 5, 5),
		buildTest("three clusters and two other origins", 3, 2),
		newEnvoyTest("five PoPs", pops, expectFiredAlerts(envoyTestLength, nil, AlertStorm, AlertStormManyPoPs)),
	})
}

func TestEnvoyStatsWhileEnvoyIsUnreachable(t *testing.T) {
	t.Parallel()
	const length = envoyWarmUp + 6*minute
	options := newEnvoyOptions()
	options.JobSelector = `job="envoy"`
	buildTest := func(name string, series []seriesSpec, queries ...queryCheck) ruleTest {
		return ruleTest{Name: name, Interval: promql.FormatDuration(Step), Input: buildEnvoyInputs(series, length, length), Queries: queries}
	}
	storm := append(addLabel("envoy_cluster_name", "api", []seriesSpec{newCounter(envoyConnected, 200, absent), newCounter(envoyRetries, 100, absent)}), newGauge("up", 1, 0))
	runPromtool(t, generateGroups(t, options, AlertStorm, AlertExporterDown, AlertOriginSilent), Step, []ruleTest{
		buildTest("the page holds", storm, expectFiringThroughout(AlertStorm, Critical, apiAlert, minute, envoyWarmUp+280*second),
			expectInactiveThroughout(AlertStorm, Critical, envoyWarmUp+5*minute, length), expectFiredAlerts(length, nil, AlertStorm)),
		buildTest("the target is an exporter too", append(slices.Clone(storm), newGauge(metrics.BuildInfo, 1, absent)),
			expectFiredAlerts(length, nil, AlertStorm, AlertExporterDown)),
		buildTest("attempts stop", newEnvoyCluster(apiCluster, nil), expectFiredAlerts(length, nil)),
	})
}
