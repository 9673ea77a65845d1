package tail

import (
	"context"
	"maps"
	"slices"
	"time"

	"retry-exporter/internal/input/delivery"
)

const catchUpPollInterval = 2 * time.Millisecond

// CatchUpResult is the state of the files at the end of [Tailer.CatchUp].
type CatchUpResult struct {
	// IsComplete is false if a file has a backlog, or cannot be read now.
	IsComplete bool
	// ModTimes holds the time of each stream's last write.
	ModTimes map[delivery.Stream]time.Time
}

// CatchUp waits until every file has been read to its end once, or ctx is canceled, or
// Options.CatchUpDeadline has passed. In the last case a Tailer that resumed from a checkpoint
// skips the rest, since reading it later would make old lines look like current traffic.
func (t *Tailer) CatchUp(ctx context.Context) CatchUpResult {
	t.mu.Lock()
	behind := slices.Collect(maps.Values(t.streams))
	t.mu.Unlock()
	hasFailure := false
	for {
		isCanceled := !delivery.SleepContext(ctx, catchUpPollInterval)
		t.deliveryMu.Lock()
		t.mu.Lock()
		now := time.Now()
		behind = slices.DeleteFunc(behind, func(st *fileStream) bool {
			if st.recovery != nil && !st.awaitsRecovery(now) {
				hasFailure = true
			}
			return !st.awaitsRecovery(now) && !slices.ContainsFunc(st.files, (*openFile).hasBacklog)
		})
		if len(behind) == 0 || isCanceled || now.After(t.options.CatchUpDeadline) {
			defer t.deliveryMu.Unlock()
			defer t.mu.Unlock()
			result := t.endCatchUp(behind, !isCanceled && t.options.Saved != nil, now)
			result.IsComplete = result.IsComplete && !hasFailure
			return result
		}
		t.mu.Unlock()
		t.deliveryMu.Unlock()
	}
}

func (f *openFile) hasBacklog() bool {
	if f.fileRole != roleOriginal {
		return f.pending
	}
	return !f.readFailed && f.countUnreadBytes() > 0
}

func (t *Tailer) endCatchUp(behind []*fileStream, skipsBacklog bool, now time.Time) CatchUpResult {
	result := CatchUpResult{IsComplete: len(behind) == 0, ModTimes: map[delivery.Stream]time.Time{}}
	t.options.CatchUpDeadline = time.Time{}
	for _, stream := range behind {
		if skipsBacklog {
			t.skipBacklog(stream, now)
		}
	}
	for _, e := range t.entries {
		result.IsComplete = result.IsComplete && (e.lastError == "" || t.streams[e.path] == nil)
	}
	for _, f := range t.files {
		if modTime := time.Unix(0, f.stat.modTime); modTime.After(result.ModTimes[f.stream.Stream]) {
			result.ModTimes[f.stream.Stream] = modTime
		}
	}
	t.publishLagBytes()
	return result
}

func (t *Tailer) skipBacklog(stream *fileStream, now time.Time) {
	var skippedBytes int64
	for _, f := range slices.Clone(stream.files) {
		if f.fileRole != roleOriginal || f.countUnreadBytes() == 0 {
			continue
		}
		if skippedBytes += f.countUnreadBytes() + int64(f.splitter.CountPendingBytes()); f.archive != nil {
			t.detachAndClose(f, now)
		} else {
			t.skipToOffset(f, f.stat.size)
		}
	}
	if skippedBytes > 0 {
		t.dispatcher.ReportGap(stream.Name, "the backlog was not read within the time limit", skippedBytes)
	}
}
