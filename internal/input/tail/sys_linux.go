package tail

import (
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// readCreationTime returns the file's creation time, or zero if its file system does not record
// it.
func readCreationTime(fd *os.File) time.Time {
	var st unix.Statx_t
	if err := unix.Statx(int(fd.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &st); err != nil || st.Mask&unix.STATX_BTIME == 0 {
		return time.Time{}
	}
	return time.Unix(st.Btime.Sec, int64(st.Btime.Nsec))
}

// getWatchPath returns a path for fd that is safe to pass to nxadm/tail's watcher, or "". The
// watcher exits the process when a stat fails, which can happen for the log's own path, and for
// any file on a network file system.
func getWatchPath(fd *os.File) string {
	var st unix.Statfs_t
	if unix.Fstatfs(int(fd.Fd()), &st) != nil {
		return ""
	}
	switch uint32(st.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC:
		return "/proc/self/fd/" + strconv.Itoa(int(fd.Fd()))
	}
	return ""
}
