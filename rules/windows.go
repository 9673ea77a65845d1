package rules

import "time"

// Step is the default evaluation interval, and the step of the [Evaluator].
const Step = 5 * time.Second

// maxInterval keeps two evaluations within Prometheus's lookback of 5 minutes.
const maxInterval = 2 * time.Minute

// longestScrapeWindow always holds two samples at a 60 s scrape.
const longestScrapeWindow = 3 * time.Minute

// A page holds for over minPageHold after its condition was last true, and for
// up to maxUnreachableHold after its exporter was last scraped.
const (
	minPageHold        = 75 * time.Second
	maxUnreachableHold = 5 * time.Minute
)

// ratioPrecision is what ratios are rounded to, so that exactly 30% is not
// read as 29.999999%.
const ratioPrecision = 0.0001

// ratioWindow is a window, and the attempts that it must hold before its retry
// ratio is used.
type ratioWindow struct {
	length      time.Duration
	minAttempts float64
}

// windows holds every duration that depends on the evaluation interval.
//
// The retry ratio comes from the shortest of busy, recent and long that has
// enough attempts. A short window needs 400: with 100, chance alone pages an
// origin that is at 20%. recent and long take in only the evaluations that were
// too quiet for busy. Otherwise a storm that a breaker has cut would go on
// paging for minutes.
type windows struct {
	interval           time.Duration
	busy, recent, long ratioWindow
	// shareWindow is that of RetryOriginFailing and of the safeguards' shares.
	shareWindow time.Duration
}

func deriveWindows(interval time.Duration) windows {
	w := windows{interval: interval}
	// Two more scrapes than the interval leave no time unobserved between evaluations.
	w.busy = ratioWindow{interval + 2*Step, 400}
	w.recent = ratioWindow{w.roundUp(max(time.Minute, 2*interval)), 400}
	w.long = ratioWindow{w.roundUp(5 * time.Minute), 100}
	w.shareWindow = max(30*time.Second, w.busy.length)
	return w
}

// roundUp returns the shortest multiple of the interval that is at least d.
func (w windows) roundUp(d time.Duration) time.Duration {
	return (d + w.interval - 1) / w.interval * w.interval
}

// getSlowInterval returns the interval of the groups whose rules cost too much for the shortest one.
func (w windows) getSlowInterval() time.Duration { return w.roundUp(15 * time.Second) }

// getHoldWindow returns the range that holds a page in a group with this interval.
func getHoldWindow(groupInterval time.Duration) time.Duration {
	return max(minPageHold/groupInterval+1, 2) * groupInterval
}
