package proxyconf

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// ExpandGlob lists the files that an include pattern matches. As in a shell, a
// wildcard does not match a leading dot.
func (l *Loader) ExpandGlob(pattern string) []string {
	if !strings.ContainsAny(pattern, "*?[") {
		return []string{pattern}
	}
	pattern = strings.ReplaceAll(pattern, "[!", "[^")
	paths, isCached := l.globCache[pattern]
	if isCached {
		return paths
	}
	if l.HasBundle() {
		paths = matchPaths(l.bundle.sortedPaths, pattern)
	} else {
		paths, _ = filepath.Glob(pattern) // a malformed pattern matches nothing, as in glob(3)
	}
	l.globCache[pattern] = slices.DeleteFunc(paths, func(path string) bool { return isHidden(path) && !isHidden(pattern) })
	return l.globCache[pattern]
}

func isHidden(path string) bool { return strings.HasPrefix(filepath.Base(path), ".") }

// GetLiteralPrefix returns pattern up to its first metacharacter.
func GetLiteralPrefix(pattern string) string {
	return pattern[:strings.IndexAny(pattern+"*", `*?[\`)]
}

// matchPaths returns the sortedPaths that match pattern. It tests only those
// that have the pattern's literal prefix.
func matchPaths(sortedPaths []string, pattern string) (paths []string) {
	prefix := GetLiteralPrefix(pattern)
	i, _ := slices.BinarySearch(sortedPaths, prefix)
	for ; i < len(sortedPaths) && strings.HasPrefix(sortedPaths[i], prefix); i++ {
		if ok, _ := filepath.Match(pattern, sortedPaths[i]); ok {
			paths = append(paths, sortedPaths[i])
		}
	}
	return paths
}

// ResolvePath joins path to directory, unless path is absolute.
func ResolvePath(directory, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(directory, path)
}

// PathExists reports whether path exists on disk. It does not follow a symlink.
func PathExists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
