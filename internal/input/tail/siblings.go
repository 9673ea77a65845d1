package tail

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// minCachedEntries is the size from which a directory's entries are cached during a scan.
const minCachedEntries = 256

var (
	// dateSuffix matches the suffix that rotation by date appends to a name.
	dateSuffix = regexp.MustCompile(`^[._-]\d{4}-?\d\d-?\d\d[\d._:T-]*$`)
	// rotatedName matches a name with that suffix or a number.
	rotatedName       = regexp.MustCompile(`(\.\d{1,2}|[._-]\d{4}-?\d\d-?\d\d[\d._:T-]*)$`)
	compressionSuffix = regexp.MustCompile(`\.(gz|zst|zstd|xz|bz2|lz4)$`)
)

// rotationScheme is how rotation named a file.
type rotationScheme int

const (
	notRotated rotationScheme = iota
	rotatedByNumber
	rotatedByDate
)

// A siblingFile is a regular file in a log's directory, with a name derived from the log's.
type siblingFile struct {
	path string
	// plainPath is path without a compression suffix.
	plainPath string
	stat      fileStat
	scheme    rotationScheme
	number    int
}

// listSiblings returns the siblings of the file at path. Within a scheme the oldest comes first,
// and a plain file precedes its archive.
func (c *dirCache) listSiblings(path string, now time.Time) ([]siblingFile, error) {
	dir, base := filepath.Dir(path), filepath.Base(path)
	entries, err := c.listWithPrefix(dir, trimExtension(base), now)
	var siblings []siblingFile
	numbers := map[int]bool{}
	for _, e := range entries {
		if !isDerivedName(e.Name(), base) || !e.Type().IsRegular() {
			continue
		}
		s := siblingFile{path: filepath.Join(dir, e.Name())}
		s.plainPath, s.stat = compressionSuffix.ReplaceAllString(s.path, ""), statPath(s.path)
		if suffix, ok := strings.CutPrefix(s.plainPath, path); ok && dateSuffix.MatchString(suffix) {
			s.scheme = rotatedByDate
		} else if number, err := strconv.ParseUint(strings.TrimPrefix(suffix, "."), 10, 16); ok && err == nil {
			s.scheme, s.number, numbers[int(number)] = rotatedByNumber, int(number), true
		}
		siblings = append(siblings, s)
	}
	for i, s := range siblings {
		// Rotation numbers from 0 or 1, and leaves one hole while it renames. This excludes another
		// live log, such as access.log.443.
		if s.number > 2 && !numbers[s.number-1] && !numbers[s.number-2] {
			siblings[i].scheme = notRotated
		}
	}
	slices.SortFunc(siblings, func(a, b siblingFile) int {
		return cmp.Or(cmp.Compare(a.scheme, b.scheme), cmp.Compare(b.number, a.number), cmp.Compare(a.plainPath, b.plainPath), cmp.Compare(a.path, b.path))
	})
	return siblings, err
}

// A dirCache caches one large directory's entries for one scan, in which all its logs may have
// been rotated.
type dirCache struct {
	stat      fileStat
	scannedAt time.Time
	entries   []os.DirEntry
}

// listWithPrefix returns no error for a directory that is missing or may not be listed.
func (c *dirCache) listWithPrefix(dir, prefix string, now time.Time) ([]os.DirEntry, error) {
	if st := statPath(dir); st != c.stat || now != c.scannedAt || len(c.entries) < minCachedEntries {
		entries, err := os.ReadDir(dir)
		if err != nil && !isNotExist(err) && !errors.Is(err, fs.ErrPermission) {
			return nil, err
		}
		*c = dirCache{st, now, entries}
	}
	findIndex := func(name string) int {
		i, _ := slices.BinarySearchFunc(c.entries, name, func(e os.DirEntry, name string) int { return cmp.Compare(e.Name(), name) })
		return i
	}
	return c.entries[findIndex(prefix):findIndex(prefix+"\xff")], nil
}

// isDerivedName reports whether name is like a.log.1, a.log-20300506 or a-1.log, for the base a.log.
func isDerivedName(name, base string) bool {
	rest, ok := strings.CutPrefix(name, trimExtension(base))
	return ok && len(name) > len(base) && strings.ContainsAny(rest[:1], ".-_~ ")
}

func trimExtension(base string) string {
	return strings.TrimSuffix(base, filepath.Ext(base))
}

// resolveSymlinks returns the real path of a file, or path if it has none.
func resolveSymlinks(path string) string {
	resolved, _ := filepath.EvalSymlinks(path)
	return cmp.Or(resolved, path)
}
