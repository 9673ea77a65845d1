package tail

import (
	"context"
	"slices"
	"time"
)

// scheduleRead queues f for the reader.
func (t *Tailer) scheduleRead(f *openFile) {
	f.pending = true
	t.dispatcher.SetLagging(f.stream.Stream, true)
	t.enqueueStream(f.stream)
}

func (t *Tailer) enqueueStream(stream *fileStream) {
	if !stream.queued {
		stream.queued = true
		t.queue = append(t.queue, stream)
	}
	select {
	case t.wakeReader <- struct{}{}:
	default:
	}
}

func (t *Tailer) runReader(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-t.wakeReader:
		}
		for isQueued := true; isQueued && ctx.Err() == nil; {
			isQueued = t.readNextStream()
		}
	}
}

// readNextStream returns false if no stream is queued.
func (t *Tailer) readNextStream() bool {
	t.deliveryMu.Lock()
	defer t.deliveryMu.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.queue) == 0 {
		if len(t.files) <= maxFilesPerTick || t.dispatcher.LagBytes.Load() > 0 {
			t.publishLagBytes()
		}
		return false
	}
	stream := t.queue[0]
	t.queue, stream.queued = t.queue[1:], false
	t.readStream(stream)
	return true
}

// readStream reads one round of blocks from st. Older files are read first, so that a writer's
// lines in a rotated file precede those that it writes after reopening.
func (t *Tailer) readStream(stream *fileStream) {
	for _, f := range slices.Clone(stream.files) {
		if f.fileRole != roleOriginal || !f.pending && !f.active {
			continue
		}
		block, more := t.readBlock(f)
		t.runUnlocked(func() { t.dispatcher.DeliverLines(stream.Stream, block) })
		if more {
			t.scheduleRead(f)
			return
		}
		if f.archive != nil && f.fileRole != roleClosed {
			t.detachAndClose(f, time.Now())
		}
	}
	t.dispatcher.SetLagging(stream.Stream, false)
	if len(stream.files) == 0 && stream.recovery == nil && t.streams[stream.Name] == stream && !t.hasLiteralPath(stream.Name) {
		delete(t.streams, stream.Name)
		t.runUnlocked(func() { t.dispatcher.CloseStream(stream.Stream) })
	}
}

// hasLiteralPath reports whether a log is exactly path, in which case its stream stays open
// without files.
func (t *Tailer) hasLiteralPath(path string) bool {
	return slices.ContainsFunc(t.logs, func(l *followedLog) bool { return !l.isGlob && l.path == path })
}

func (t *Tailer) runUnlocked(action func()) {
	t.mu.Unlock()
	defer t.mu.Lock()
	action()
}
