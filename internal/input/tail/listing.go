package tail

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"
)

const (
	// maxListingAge forces a new listing, to detect changes that no directory mtime shows, such as the
	// creation of a symlink's target.
	maxListingAge = 30 * time.Second
	// timestampTolerance allows for file systems with coarse timestamps: two changes within this
	// interval may have the same mtime.
	timestampTolerance = time.Second
)

// A globListing is the matches of a glob. It records the directories that were read, because a
// stat of each is much cheaper than listing them again.
type globListing struct {
	paths      []string
	listedAt   time.Time
	dirs       map[string]fileStat
	deniedDirs []string // directories that could not be read
	err        error    // the error of the last of those directories
}

// fileStat is the metadata that changes when a file or directory is modified. It is zero for a
// missing one.
type fileStat struct {
	id            FileID
	size, modTime int64
	mode          fs.FileMode
}

func newFileStat(info fs.FileInfo) fileStat {
	if info == nil {
		return fileStat{}
	}
	return fileStat{GetFileID(info), info.Size(), info.ModTime().UnixNano(), info.Mode()}
}

func statPath(path string) fileStat {
	info, _ := os.Stat(path)
	return newFileStat(info)
}

func listGlob(pattern string) *globListing {
	l := &globListing{listedAt: time.Now(), dirs: map[string]fileStat{}}
	base, rest := doublestar.SplitPattern(pattern)
	var options []doublestar.GlobOption
	if strings.Contains(rest, "**") {
		options = append(options, doublestar.WithNoFollow()) // links to directories can loop
	}
	// The only possible error is an invalid pattern, which ParsePattern rejects.
	matches, _ := doublestar.Glob(trackingFS{os.DirFS(base), base, l}, rest, options...)
	for _, m := range matches {
		l.paths = append(l.paths, filepath.Join(base, m))
	}
	slices.Sort(l.paths)
	return l
}

// isStale reports whether listing again could return different matches.
func (l *globListing) isStale(now time.Time) bool {
	if now.Sub(l.listedAt) > maxListingAge || l.err != nil && len(l.dirs) <= maxPathsPerTick {
		return true
	}
	for dir, previous := range l.dirs {
		if l.listedAt.Sub(time.Unix(0, previous.modTime)).Abs() < timestampTolerance || statPath(dir) != previous {
			return true
		}
	}
	return false
}

// trackingFS records in a globListing the directories that the glob depends on.
type trackingFS struct {
	fs.FS
	base        string
	globListing *globListing
}

func (tracker trackingFS) ReadDir(name string) ([]fs.DirEntry, error) {
	dir := tracker.trackDirectory(name)
	entries, err := fs.ReadDir(tracker.FS, name)
	tracker.recordError(dir, err)
	return entries, err
}

func (tracker trackingFS) Stat(name string) (fs.FileInfo, error) {
	dir := tracker.trackDirectory(filepath.Dir(name))
	info, err := fs.Stat(tracker.FS, name)
	tracker.recordError(dir, err)
	return info, err
}

func (tracker trackingFS) trackDirectory(name string) string {
	dir := filepath.Join(tracker.base, name)
	if _, ok := tracker.globListing.dirs[dir]; !ok {
		tracker.globListing.dirs[dir] = statPath(dir)
	}
	return dir
}

func (tracker trackingFS) recordError(dir string, err error) {
	if err != nil && !isNotExist(err) {
		tracker.globListing.deniedDirs = append(tracker.globListing.deniedDirs, dir)
		tracker.globListing.err = fmt.Errorf("in %s: %w", tracker.base, err)
	}
}

// An inodeIndex maps directories to the paths of their files, by inode number.
type inodeIndex map[string]map[uint64]string

// findPath returns the path of the file in dir that has the inode number, or "".
func (index inodeIndex) findPath(dir string, inode uint64) string {
	if index[dir] == nil {
		index[dir] = map[uint64]string{}
		entries, _ := os.ReadDir(dir) // the recovery that follows retries a failure
		for _, e := range entries {
			if info, err := e.Info(); err == nil && info.Mode().IsRegular() {
				index[dir][GetFileID(info).inode] = filepath.Join(dir, e.Name())
			}
		}
	}
	return index[dir][inode]
}
