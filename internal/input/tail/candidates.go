package tail

import (
	"bytes"
	"errors"
	"io/fs"
	"slices"
	"time"
)

// A candidateFile is a sibling that a recovery examines.
type candidateFile struct {
	siblingFile
	// file is nil if the sibling is too old to matter, or cannot be read.
	file *openFile
	// isKnown is true if the file's content is read or has been read.
	isKnown, isUnreadable bool
}

// openCandidates opens the siblings of path that were modified after oldest. It fails unless they
// kept their names meanwhile, so its result is the directory at one instant.
func (t *Tailer) openCandidates(path string, oldest int64, now time.Time) (candidates []*candidateFile, err error) {
	siblings, err := t.dirCache.listSiblings(path, now)
	if err != nil {
		return nil, err
	}
	for _, sibling := range siblings {
		c := &candidateFile{siblingFile: sibling, file: t.files[sibling.stat.id]}
		candidates = append(candidates, c)
		if c.file != nil || sibling.stat.modTime < oldest {
			continue
		}
		if t.isAtFileLimit() {
			return candidates, errTooManyFiles
		}
		c.file, err = t.openSibling(sibling.path, now)
		switch {
		case isNotExist(err), err == nil && c.file.stat.id != sibling.stat.id:
			return candidates, errDirectoryChanged
		case errors.Is(err, fs.ErrPermission), errors.Is(err, errUnreadableArchive):
			c.isUnreadable = true
		case err != nil:
			return candidates, err
		}
	}
	current, err := t.dirCache.listSiblings(path, now)
	if err == nil && !slices.EqualFunc(siblings, current, func(a, b siblingFile) bool { return a.path == b.path && a.stat.id == b.stat.id }) {
		err = errDirectoryChanged
	}
	return candidates, err
}

// isKnownContent reports whether f is a file that is read, or an archive or copy of one. A plain
// copy of an open file is left to classifyFile.
func (t *Tailer) isKnownContent(f *openFile) bool {
	if f == nil || f.fileRole != roleUnclassified {
		return f != nil
	}
	if f.extendHead(); len(f.head) == 0 {
		return false
	}
	if slices.ContainsFunc(t.closedStates, func(closed *closedFileState) bool { return closed.matchesHead(f.head) }) {
		return true
	}
	if f.archive == nil {
		return false
	}
	for _, other := range t.files {
		if other != f && other.fileRole != roleDuplicate && (len(other.head) == 0 || hasCommonPrefix(other.head, f.head)) {
			if other.extendHead(); bytes.HasPrefix(other.head, f.head) {
				return true
			}
		}
	}
	return false
}
