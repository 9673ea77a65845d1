package metrics

import "github.com/prometheus/client_golang/prometheus"

// ReloadStatus is the metrics about reading the configuration.
type ReloadStatus struct {
	Successful, Timestamp prometheus.Gauge
}

// NewReloadStatus returns gauges that are not registered yet.
func NewReloadStatus() ReloadStatus {
	return ReloadStatus{
		prometheus.NewGauge(prometheus.GaugeOpts{Name: ReloadSuccessful, Help: "1 if the last reload succeeded, and 0 if the previous configuration is still active."}),
		prometheus.NewGauge(prometheus.GaugeOpts{Name: ReloadTimestamp, Help: "When the active configuration was loaded."}),
	}
}

// Set records the outcome of a configuration load.
func (r ReloadStatus) Set(successful bool) {
	r.Successful.Set(float64(boolToCount[uint32](successful)))
	if successful {
		r.Timestamp.SetToCurrentTime()
	}
}
