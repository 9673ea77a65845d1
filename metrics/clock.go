package metrics

import "time"

const (
	// A timestamp is accepted immediately if it is within these offsets of the clock.
	maxClockLead = int64(15 * time.Second)
	maxClockLag  = int64(2 * time.Minute)
	// outliersBeforeJump is the number of consecutive outliers that resets the clock.
	outliersBeforeJump = 3
	// Each jump backwards doubles that number, up to maxBackwardJumps times, so that the clock settles
	// on one of two hosts whose lines alternate. It is reset after skewMemory without an outlier.
	maxBackwardJumps = 16
	skewMemory       = int64(10 * time.Minute)
)

// Clock tracks the time of a log whose lines are slightly out of order and occasionally
// have an outlier timestamp. Times are Unix nanoseconds.
type Clock struct {
	latest int64
	// idleTime is the wall-clock time since latest changed.
	idleTime          int64
	advanced          bool
	outlierCount      int
	backwardJumpCount int
	// lastOutlierAt is the value of latest when an outlier was last observed.
	lastOutlierAt int64
}

// Now returns the log's time, or 0 before its first line.
func (c *Clock) Now() int64 { return c.latest + c.idleTime }

// Observe records the timestamp t of a line, and reports whether it is accepted.
func (c *Clock) Observe(t int64) bool {
	if now := c.Now(); t > now+maxClockLead || t < now-maxClockLag {
		if c.latest-c.lastOutlierAt > skewMemory {
			c.backwardJumpCount = 0
		}
		c.lastOutlierAt = c.latest
		if c.outlierCount++; c.outlierCount < outliersBeforeJump<<c.backwardJumpCount && c.latest != 0 {
			return false
		}
		if t < now {
			c.backwardJumpCount = min(c.backwardJumpCount+1, maxBackwardJumps)
		}
		c.latest, c.lastOutlierAt = 0, t
	}
	c.outlierCount = 0
	if t > c.latest {
		c.latest, c.idleTime, c.advanced = t, 0, true
	}
	return true
}

// hasSkewedLines reports whether the outliers are probably from a second clock.
func (c *Clock) hasSkewedLines() bool { return c.backwardJumpCount > 0 }

// AdvanceClock adds the wall-clock time d, so that the clock advances while the log is idle.
func (c *Clock) AdvanceClock(d time.Duration) {
	if !c.advanced && c.latest != 0 {
		c.idleTime += int64(d)
	}
	c.advanced = false
}
