package analysis_test

import (
	"math"
	"testing"

	"retry-exporter/internal/analysis/analysistest"
	"retry-exporter/internal/report"
)

func TestRetryEffectMatchesTheLog(t *testing.T) {
	// In each of 120 seconds, 10 retries succeed after one timeout of 1 s, and 30 time out too.
	r := analysistest.AnalyzeLog(t, timedFormat, generateTimedLog("api", 300, 50, func(second, index int) string {
		if index < 10 {
			return injectFields(oneTimeoutFields, 60, 180, 10)(second, index)
		}
		return injectFields(bothTimeoutsFields, 60, 180, 40)(second, index)
	}))
	const goodput, attempts, wastedSeconds = 300*50 - 120*30, 300*50 + 120*40, 120 * (10 + 2*30)
	o := r.Origins[0]
	incident := o.Incidents[0]
	if *o.SuccessfulRetries != 1200 || o.RetrySuccessRatio != .25 || *o.Goodput != goodput || math.Abs(float64(o.GoodputRatio)-1.0*goodput/attempts) > 1e-9 || o.WastedSeconds != wastedSeconds ||
		incident.RetrySuccessRatio != .25 || incident.WastedSeconds != wastedSeconds || *incident.Goodput != incident.EdgeRequests-120*30 {
		t.Error(analysistest.RenderResult(t, report.WriteJSON, r))
	}
	analysistest.ExpectText(t, analysistest.RenderResult(t, report.WriteText, r), "25% of the retries succeeded", "client left took 8,400 s")
}

func TestRetryEffectIsNullWithoutSignals(t *testing.T) {
	r := analysistest.AnalyzeLog(t, "$msec $status", []byte("1900000000.000 200\n"))
	analysistest.ExpectText(t, analysistest.RenderResult(t, report.WriteJSON, r),
		`"successful_retries": null`, `"retry_success_ratio": null`, `"goodput": null`, `"goodput_ratio": null`, `"wasted_seconds": null`, `"wasted_ratio": null`)
}
