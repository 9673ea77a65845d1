package tail

import (
	"sync"

	"github.com/nxadm/tail/watch"
	"gopkg.in/tomb.v1"
)

// setPollDuration sets a global of the watch package that running watchers read without a lock.
var setPollDuration = sync.OnceFunc(func() { watch.POLL_DURATION = tickInterval })

// setPolling sets whether f is checked on every tick, as far as maxPolledFiles allows.
func (t *Tailer) setPolling(f *openFile, enabled bool) {
	if enabled && !f.isPolled && t.polledFileCount < maxPolledFiles {
		f.isPolled = true
		t.polledFileCount++
	} else if !enabled && f.isPolled {
		f.isPolled = false
		t.polledFileCount--
	}
	t.setWatching(f, f.isPolled && f.fileRole == roleOriginal && f.archive == nil)
}

// setWatching starts or stops the watcher that schedules a read when f is modified. It polls,
// because inotify would cause one wake-up per line. The scanner schedules the reads of a file that
// has no watcher.
func (t *Tailer) setWatching(f *openFile, enabled bool) {
	if !enabled && f.stopWatcher != nil {
		f.stopWatcher()
		f.stopWatcher = nil
	}
	if !enabled || f.stopWatcher != nil {
		return
	}
	name := getWatchPath(f.fd)
	if name == "" {
		return
	}
	setPollDuration()
	watcherTomb := new(tomb.Tomb)
	changes, err := watch.NewPollingFileWatcher(name).ChangeEvents(watcherTomb, f.offset)
	if err != nil {
		return
	}
	f.stopWatcher = func() { watcherTomb.Kill(nil) }
	t.goroutines.Go(func() {
		for {
			select {
			case <-watcherTomb.Dying():
				return
			case <-changes.Modified:
			case <-changes.Truncated:
			}
			t.mu.Lock()
			if f.fileRole == roleOriginal {
				t.scheduleRead(f)
			}
			t.mu.Unlock()
		}
	})
}
