package analysis

import "time"

// Series is the JSON form of [ChartData].
type Series struct {
	// Point i covers PointSeconds from Start + i × PointSeconds.
	Start        time.Time `json:"start"`
	PointSeconds int64     `json:"point_seconds"`
	States       []State   `json:"states"`
	// Values has a key for each measure, with nil for one whose signals the log lacks.
	Values map[string][]OptionalFloat `json:"values"`
}

// AddSeries sets the Series of each origin and incident that has chart data.
func (r *Result) AddSeries() {
	for _, o := range r.Origins {
		o.Series = buildSeries(o.Overview)
		for _, incident := range o.Incidents {
			incident.Series = buildSeries(incident.Chart)
		}
	}
}

// buildSeries returns nil if data is nil.
func buildSeries(data *ChartData) *Series {
	if data == nil {
		return nil
	}
	series := &Series{data.TimeFormatter.ConvertUnix(data.Start), data.PointSeconds, data.States, map[string][]OptionalFloat{}}
	for m, line := range data.Lines {
		var values []OptionalFloat
		for _, value := range line {
			values = append(values, OptionalFloat(value))
		}
		series.Values[measureDefinitions[m].key] = values
	}
	return series
}
