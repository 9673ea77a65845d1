package tail

import (
	"cmp"
	"os"
	"slices"

	"retry-exporter/internal/input/lines"
)

const maxPeekFiles = 4

// PeekFiles returns one block of unwrapped lines from each of the most recently modified regular
// files in paths: their first lines if fromStart, otherwise their last. It sorts paths.
func PeekFiles(paths []string, fromStart bool) [][]byte {
	stats := map[string]fileStat{}
	for _, path := range paths {
		stats[path] = statPath(path)
	}
	slices.SortStableFunc(paths, func(a, b string) int { return cmp.Compare(stats[b].modTime, stats[a].modTime) })

	var blocks [][]byte
	for _, path := range paths {
		st := stats[path]
		if path == StdinLog || !st.mode.IsRegular() || len(blocks) == maxPeekFiles {
			continue
		}
		if block := peekFile(path, fromStart); len(block) > 0 {
			blocks = append(blocks, block)
		}
	}
	return blocks
}

// openTextFile opens path for sampling. ok is false if it is unreadable or has an unsupported format.
func openTextFile(path string) (fd *os.File, info os.FileInfo, ok bool) {
	fd, info, err := openNonblocking(path)
	if err != nil {
		return nil, nil, false
	}
	if detectUnsupportedFormat(readAt(fd, 0, lines.MagicSize)) != "" {
		fd.Close()
		return nil, nil, false
	}
	return fd, info, true
}

func peekFile(path string, fromStart bool) []byte {
	fd, info, ok := openTextFile(path)
	if !ok {
		return nil
	}
	defer fd.Close()
	end := info.Size()
	if fromStart {
		end = min(end, lines.LookbehindSize)
	}
	splitter := lines.NewSplitter(&lines.DropCounters{})
	return splitter.StartAt(fd, end)
}
