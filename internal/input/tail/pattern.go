package tail

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// A Pattern is a parsed LOG argument that is a path or a glob.
type Pattern struct {
	log    string // the argument as given
	path   string // of a file, or the glob
	isGlob bool
}

// ParsePattern parses a LOG argument that is a path or a glob. A missing file is not an error.
func ParsePattern(log string) (Pattern, error) {
	if log == "" {
		return Pattern{}, errors.New("the path is empty")
	}
	path := filepath.Clean(log)
	info, err := os.Stat(path)
	// The path of an existing file is literal, even if it contains glob metacharacters.
	isGlob := err != nil && strings.ContainsAny(path, "*?[{")
	switch {
	case err == nil && info.IsDir(), strings.HasSuffix(log, "/"):
		return Pattern{}, fmt.Errorf("is a directory: specify a file, or a pattern such as %q", filepath.Join(path, "*.log"))
	case err == nil && info.Mode()&os.ModeSocket != 0:
		return Pattern{}, fmt.Errorf("is a socket: to listen on it, specify unix://%s", path)
	case isGlob && !doublestar.ValidatePattern(path):
		return Pattern{}, errors.New("bad pattern: a [ or { is not closed, or is empty")
	}
	return Pattern{log: log, path: path, isGlob: isGlob}, nil
}

// matchesPath reports whether p matches path, whether or not the file exists.
func (p Pattern) matchesPath(path string) bool {
	return p.path == path || p.isGlob && doublestar.MatchUnvalidated(p.path, path)
}

// ListFiles returns a literal path as given, or the matches of a glob other than directories and
// dangling symlinks. A glob without such matches is an error.
func (p Pattern) ListFiles() ([]string, error) {
	if !p.isGlob {
		return []string{p.log}, nil
	}
	listing := listGlob(p.path)
	var paths []string
	for _, path := range listing.paths {
		if info, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) && (err != nil || !info.IsDir()) {
			paths = append(paths, path)
		}
	}
	if len(paths) == 0 {
		return nil, errors.Join(fmt.Errorf("log %q: no file matches", p.log), listing.err)
	}
	return paths, nil
}
