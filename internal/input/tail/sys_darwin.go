package tail

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// readCreationTime returns the file's creation time, or zero if it is unknown.
func readCreationTime(fd *os.File) time.Time {
	var st unix.Stat_t
	if unix.Fstat(int(fd.Fd()), &st) != nil {
		return time.Time{}
	}
	return time.Unix(st.Btim.Unix())
}

// getWatchPath returns "": macOS has no path for an open file whose stat cannot fail, and
// nxadm/tail's watcher exits the process when a stat fails.
func getWatchPath(*os.File) string { return "" }
