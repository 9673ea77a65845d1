package replay

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"retry-exporter/internal/input/lines"
)

// markCopies marks each file whose lines are all at the start of another file with a related name,
// as after cp or gunzip -k, or while logrotate is running. A followed log has the same rule. Equal
// content under an unrelated name is only noted, since it may come from another host.
func (r *Replay) markCopies(files []*pendingFile) {
	filesByFirstLine := map[string][]*pendingFile{}
	for _, f := range files {
		if f.firstLine != "" && f.reader == nil {
			filesByFirstLine[f.firstLine] = append(filesByFirstLine[f.firstLine], f)
		}
	}
	for _, group := range filesByFirstLine {
		// An original's name is shorter than those of its copies.
		slices.SortFunc(group, func(a, b *pendingFile) int {
			return cmp.Or(cmp.Compare(len(filepath.Base(a.Name)), len(filepath.Base(b.Name))), cmp.Compare(a.Name, b.Name))
		})
		firstName, original := group[0].Name, group[0]
		for _, f := range group[1:] {
			isCopy, isLonger := compareContent(original.Name, f.Name)
			switch {
			case !isCopy:
			case !isRelatedName(f.Name, firstName):
				f.SameContentAs = original.Name
			case isLonger:
				original.CopyOf, r.totalBytes, original = f.Name, r.totalBytes-original.size, f
			default:
				f.CopyOf, r.totalBytes = original.Name, r.totalBytes-f.size
			}
		}
	}
}

// isRelatedName reports whether path is like a.log.bak, a.log.gz or "a copy.log", for the original
// a.log in the same directory.
func isRelatedName(path, original string) bool {
	name, base := filepath.Base(path), filepath.Base(original)
	rest, hasStem := strings.CutPrefix(name, strings.TrimSuffix(base, filepath.Ext(base)))
	return hasStem && len(name) > len(base) && strings.ContainsAny(rest[:1], ".-_~ ") && filepath.Dir(path) == filepath.Dir(original)
}

// compareContent reports whether the lines of one file are the first lines of the other, and whether
// the second file has more. A file that cannot be read to its end is no copy.
func compareContent(firstPath, secondPath string) (isCopy, isSecondLonger bool) {
	var readers [2]*lines.Reader
	for i, path := range []string{firstPath, secondPath} {
		reader, err := lines.Open(path)
		if err != nil {
			return false, false
		}
		defer reader.Close()
		readers[i] = reader
	}
	var buffers, unread [2][]byte
	var errs [2]error
	for {
		for i, reader := range readers {
			if len(unread[i]) == 0 {
				buffers[i], errs[i] = reader.Next(buffers[i])
				unread[i] = buffers[i]
			}
		}
		if errs[0] != nil || errs[1] != nil {
			return isEOFOrNil(errs[0]) && isEOFOrNil(errs[1]), errs[1] == nil
		}
		n := min(len(unread[0]), len(unread[1]))
		if !bytes.Equal(unread[0][:n], unread[1][:n]) {
			return false, false
		}
		unread[0], unread[1] = unread[0][n:], unread[1][n:]
	}
}

func isEOFOrNil(err error) bool { return err == nil || errors.Is(err, io.EOF) }
