package tail

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"time"

	"retry-exporter/internal/input/lines"
)

// The bounds of SampleHistory. Its blocks have lines.LookbehindSize bytes, so it reads 32 MiB.
const (
	maxHistoryBlocks = 512
	maxHistoryFiles  = 128
)

// SampleHistory yields blocks of lines from the most recently modified of paths and of their last
// rotations, within span of the newest. Each block comes with the path in paths that it belongs
// to. Older files and blocks come first. A large file is sampled, most densely at its end.
func SampleHistory(paths []string, span time.Duration) iter.Seq2[string, []byte] {
	type historyFile struct {
		path, streamPath string
		modTime          int64
	}
	selectNewest := func(files []historyFile) []historyFile {
		slices.SortStableFunc(files, func(a, b historyFile) int { return cmp.Compare(b.modTime, a.modTime) })
		files = files[:min(len(files), maxHistoryFiles)]
		return slices.DeleteFunc(slices.Clone(files), func(f historyFile) bool { return f.modTime < files[0].modTime-int64(span) })
	}
	var files []historyFile
	for _, path := range paths {
		if st := statPath(path); st.mode.IsRegular() && st.modTime != 0 {
			files = append(files, historyFile{path, path, st.modTime})
		}
	}
	var cache dirCache
	now := time.Now()
	for _, f := range selectNewest(files) {
		siblings, _ := cache.listSiblings(resolveSymlinks(f.path), now) // the history is optional
		siblings = slices.DeleteFunc(siblings, func(s siblingFile) bool { return s.scheme == notRotated || s.path != s.plainPath })
		if len(siblings) > 0 {
			if last := slices.MaxFunc(siblings, func(a, b siblingFile) int { return cmp.Compare(a.stat.modTime, b.stat.modTime) }); !slices.Contains(paths, last.path) {
				files = append(files, historyFile{last.path, f.path, last.stat.modTime})
			}
		}
	}
	files = selectNewest(files)
	return func(yield func(string, []byte) bool) {
		for _, f := range slices.Backward(files) {
			if !sampleFile(f.path, maxHistoryBlocks/len(files), func(block []byte) bool { return yield(f.streamPath, block) }) {
				return
			}
		}
	}
}

// sampleFile passes up to blockCount blocks to visit, and returns false if visit does. Their
// distance from the end grows with the cube of their number, which reaches before an incident
// at any request rate.
func sampleFile(path string, blockCount int, visit func(block []byte) bool) bool {
	fd, info, ok := openTextFile(path)
	if !ok {
		return true
	}
	defer fd.Close()
	var ends []int64
	for distance := int64(0); len(ends) < blockCount && distance < info.Size(); {
		ends = append(ends, info.Size()-distance)
		distance = max(distance+lines.LookbehindSize, int64(float64(info.Size())*math.Pow(float64(len(ends))/float64(blockCount), 3)))
	}
	for _, end := range slices.Backward(ends) {
		splitter := lines.NewSplitter(&lines.DropCounters{})
		if block := splitter.StartAt(fd, end); len(block) > 0 && !visit(block) {
			return false
		}
	}
	return true
}
