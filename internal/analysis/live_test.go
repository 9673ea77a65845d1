package analysis_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"retry-exporter/internal/analysis"
	"retry-exporter/internal/analysis/analysistest"
	"retry-exporter/internal/report"
	"retry-exporter/internal/traffic"
)

func TestQueueChartMatchesMetricInLongIncident(t *testing.T) {
	log := traffic.New(traffic.Nginx, traffic.Scenario{{Name: "api", GetConditions: func(elapsed time.Duration) traffic.Conditions {
		c := traffic.NewHealthyConditions(20)
		if elapsed > 20*time.Minute {
			c.QueueTime = 500 * time.Millisecond
		}
		return c
	}}}, 1, analysistest.StartTime)
	source := analysistest.NewMonitoredSource(t, "")
	source.WriteLines(log.Advance(50 * time.Minute))
	o := source.TakeSnapshot().Origins[0]
	line := o.Overview.Lines[analysis.MeasureQueue]
	for _, queue := range []analysis.OptionalFloat{o.Current.QueueSeconds, analysis.OptionalFloat(line[0]), analysis.OptionalFloat(line[len(line)-1])} {
		if !(queue > .4 && queue < .65) || o.Status != analysis.StatusStrained {
			t.Errorf("%s with a queue of %v, expected strained with 0.5", o.Status, queue)
		}
	}
}

func TestInvalidOriginsAndOutlierTimesUseBoundedMemory(t *testing.T) {
	source := analysistest.NewMonitoredSource(t, analysistest.ShortFormat)
	for minute := range 100 {
		var log bytes.Buffer
		for i := range 300 {
			analysistest.WriteRequests(&log, fmt.Sprintf("<b>%d-%d", minute, i), analysistest.StartTime.AddDate(minute%2, 0, minute), 1, 1, 0)
		}
		source.WriteLines(log.Bytes())
		source.AdvanceClock(20 * time.Minute)
	}
	snapshot, parts := source.Monitor.SnapshotClosedMinutes("nginx"), 0
	for i := range 100 * 300 {
		parts += len(snapshot.Parts(fmt.Sprintf("<b>%d-%d", i/300, i%300)))
	}
	var page strings.Builder
	if err := report.WriteLivePage(&page, source.TakeSnapshot(), nil, report.LivePageOptions{}); err != nil {
		t.Fatal(err)
	}
	if parts == 0 || parts > 21*200 || strings.Contains(page.String(), "<b>9") {
		t.Errorf("%d minutes are kept, or markup is not escaped", parts)
	}
}
