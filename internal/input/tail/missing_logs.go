package tail

import "slices"

// publishMissingLogs counts the logs that have no open file or FIFO at any of their paths.
func (t *Tailer) publishMissingLogs() {
	isOpen := map[string]bool{}
	for _, e := range t.entries {
		isOpen[e.path] = e.file != nil || e.fifo != nil
	}
	var missingCount int64
	for _, l := range t.logs {
		if !slices.ContainsFunc(l.listing.paths, func(path string) bool { return isOpen[path] }) {
			missingCount++
		}
	}
	t.dispatcher.MissingLogs.Store(missingCount)
}
