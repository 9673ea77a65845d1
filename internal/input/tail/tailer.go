// Package tail follows log files through rotation, and reads FIFOs and standard input.
package tail

import (
	"slices"
	"sync"
	"time"

	"retry-exporter/internal/input/delivery"
)

// maxPathsPerTick is the number of paths or directories up to which all are checked on every tick.
const maxPathsPerTick = 16

// maxPolledFiles is the number of active files that are checked on every tick. The others are
// checked in full scans.
const maxPolledFiles = 32

// maxFilesPerTick is the number of open files above which there are only full scans. The watchers of
// the polled files still schedule their reads.
const maxFilesPerTick = 256

// Limits bound the resources of a Tailer. docs/inputs.md states the defaults.
type Limits struct {
	// MaxOpenFiles includes FIFOs.
	MaxOpenFiles int
	// MaxRotatedFilesPerPath is the number of rotated files kept open for a writer that reopens late.
	MaxRotatedFilesPerPath int
	// RotatedFileTimeout is the idle time after which a rotated file is closed.
	RotatedFileTimeout time.Duration
	// CloseGracePeriod is the minimum idle time before any rotated or deleted file is closed.
	CloseGracePeriod time.Duration
	// IdleTimeout is the idle time after which a file is checked only in full scans.
	IdleTimeout time.Duration
}

// DefaultLimits are the limits that the exporter uses.
var DefaultLimits = Limits{
	MaxOpenFiles:           4096,
	MaxRotatedFilesPerPath: 4,
	RotatedFileTimeout:     time.Hour,
	CloseGracePeriod:       5 * time.Second,
	IdleTimeout:            10 * time.Second,
}

// Options configure a Tailer. Limits and StartTicker are required.
type Options struct {
	// FromStart reads the files that already exist from their start instead of their end.
	FromStart bool
	// Saved, if set, is the state from which to resume. FromStart then has no effect.
	Saved *State
	// CatchUpDeadline is when [Tailer.CatchUp] returns at the latest.
	CatchUpDeadline time.Time
	Limits          Limits
	StartTicker     StartTickerFunc
}

// A Tailer follows a set of paths and globs with two goroutines. The scanner finds and opens files
// and never blocks on the sink, so that a file is open before it is rotated. The reader delivers
// one block per stream in round-robin order, from one buffer. Both hold mu, which the reader
// releases while it calls the sink.
type Tailer struct {
	dispatcher             *delivery.Dispatcher
	options                Options
	stopTicker, stopReader func()         // nil until the first log is added
	goroutines             sync.WaitGroup // the goroutines of watchers and FIFOs

	// deliveryMu is held from the read of a block until the sink has returned. It is locked before mu.
	deliveryMu sync.Mutex

	mu              sync.Mutex
	logs            []*followedLog
	entries         []*pathEntry // in log order, so that a file with two paths is named by the first
	files           map[FileID]*openFile
	fifos           map[FileID]*fifo
	initialSizes    map[FileID]int64       // the size at startup of the files that could not be opened then
	streams         map[string]*fileStream // by path
	closedStates    []*closedFileState     // oldest first
	archiveHeads    map[digest]bool        // of the compressed files that globs have matched
	recovering      []*fileStream          // the streams that have a pending recovery
	queue           []*fileStream          // the streams that are waiting for the reader
	wakeReader      chan struct{}
	buf             []byte // the reader's buffer
	compareBuf      []byte // for comparing content
	dirCache        dirCache
	polledFileCount int
	tickCount       int
	fifoSerial      int // of the last FIFO
	fileSerial      int // of the last file
}

// A fileStream is the sequence of files that have been at one path, oldest first.
type fileStream struct {
	delivery.Stream
	followedSince time.Time // when following of its log started
	realPath      string    // the path without symlinks, when a file was last opened there
	current       *openFile // the last file that was found at the path, or nil
	lastSeenAt    time.Time // when that was
	recovery      *recovery // nil unless one is pending
	files         []*openFile
	queued        bool
}

// NewTailer returns a Tailer that follows no logs until Update is called.
func NewTailer(dispatcher *delivery.Dispatcher, options Options) *Tailer {
	options.FromStart = options.FromStart && options.Saved == nil
	return &Tailer{
		dispatcher:   dispatcher,
		options:      options,
		files:        map[FileID]*openFile{},
		fifos:        map[FileID]*fifo{},
		initialSizes: map[FileID]int64{},
		streams:      map[string]*fileStream{},
		archiveHeads: map[digest]bool{},
		wakeReader:   make(chan struct{}, 1),
		compareBuf:   make([]byte, headSize),
	}
}

// Update replaces the set of followed logs with patterns.
func (t *Tailer) Update(patterns []Pattern) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// Scan first, so that a new file of a previously followed log is read from its start.
	t.scanFiles(true)
	t.setLogs(patterns)
	if t.stopReader == nil && t.options.Saved != nil {
		t.restoreState(t.options.Saved, time.Now())
		*t.options.Saved = State{}
	}
	t.scanFiles(true)
	t.closeUnmatchedFiles()
	if t.stopReader == nil && len(patterns) > 0 {
		t.stopTicker, t.stopReader = t.options.StartTicker(t.handleTick), delivery.StartTask(t.runReader)
	}
}

// Stop stops reading, and keeps every file and stream open for a last SaveState. It returns once
// the lines of every FIFO have been delivered and its stream is closed.
func (t *Tailer) Stop() {
	if t.stopReader != nil {
		t.stopReader()
		t.stopTicker()
	}
	t.mu.Lock()
	for _, p := range t.fifos {
		p.cancel()
	}
	for _, f := range t.files {
		t.setWatching(f, false)
	}
	t.mu.Unlock()
	t.goroutines.Wait()
}

// HasReadFIFO reports whether a FIFO has been opened, whose lines cannot be read again.
func (t *Tailer) HasReadFIFO() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.fifoSerial > 0
}

// Close closes every file and stream without reading the backlog. Call it once.
func (t *Tailer) Close() {
	t.Stop()
	t.mu.Lock()
	t.setLogs(nil)
	t.closeUnmatchedFiles()
	t.mu.Unlock()
	for _, stream := range t.streams {
		t.dispatcher.CloseStream(stream.Stream)
	}
}

// closeUnmatchedFiles closes the files and FIFOs that no log matches by their original or current
// path.
func (t *Tailer) closeUnmatchedFiles() {
	for _, f := range t.files {
		if f.pathCount == 0 && !t.matchesPath(f.stream.Name) {
			t.closeFile(f)
		}
	}
	for _, stream := range t.streams {
		t.enqueueStream(stream)
	}
	for _, p := range t.fifos {
		if p.pathCount == 0 && !t.matchesPath(p.path) {
			p.cancel()
		}
	}
}

func (t *Tailer) matchesPath(path string) bool {
	return slices.ContainsFunc(t.logs, func(l *followedLog) bool { return l.matchesPath(path) })
}

func (t *Tailer) handleTick() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.tickCount++
	if fullScan := t.tickCount%TicksPerFullScan == 0; fullScan || len(t.files) <= maxFilesPerTick {
		t.scanFiles(fullScan)
	}
}

// scanFiles checks the active paths and files, or all of them if fullScan is set.
func (t *Tailer) scanFiles(fullScan bool) {
	now := time.Now()
	// A new match may be a rotated file of an idle path, which must claim it in the same scan.
	fullScan = t.refreshListings(now, fullScan) || fullScan
	for _, e := range t.entries {
		if fullScan || len(t.entries) <= maxPathsPerTick || e.isActive(now, t.options.Limits.IdleTimeout) {
			t.checkEntry(e, now)
		}
	}
	for _, f := range t.files {
		if f.checkedAt != now && (fullScan || f.isPolled) {
			t.checkFile(f, now)
		}
		if fullScan && f.fileRole == roleOriginal && f.countUnreadBytes() > 0 {
			t.scheduleRead(f) // in case its watcher missed the write
		}
	}
	t.recoverStreams(now)
	t.classifyFiles(now)
	t.closeRotatedFiles(now)
	t.publishLagBytes()
	if fullScan {
		t.publishMissingLogs()
	}
}

func (t *Tailer) publishLagBytes() {
	var unread int64
	for _, f := range t.files {
		if f.fileRole == roleOriginal {
			unread += f.countUnreadBytes()
		}
	}
	t.dispatcher.LagBytes.Store(unread)
}
