package tail

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// FileID identifies a file. An inode number is reused once its file is deleted and closed, so an
// ID is valid only while the file is open.
type FileID struct{ device, inode uint64 }

// GetFileID returns the ID of the file that info describes.
func GetFileID(info fs.FileInfo) FileID {
	st := info.Sys().(*syscall.Stat_t)
	return FileID{uint64(st.Dev), st.Ino} //nolint:unconvert // Dev is an int32 on macOS
}

func isUnlinked(info fs.FileInfo) bool {
	return info.Sys().(*syscall.Stat_t).Nlink == 0
}

func isNotExist(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// openNonblocking opens path for reading. It does not block on a FIFO that has no writer.
func openNonblocking(path string) (*os.File, fs.FileInfo, error) {
	fd, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := fd.Stat()
	if err != nil {
		fd.Close()
		return nil, nil, err
	}
	return fd, info, nil
}

// readAt returns up to byteCount bytes from offset. The result is shorter at EOF or on error.
func readAt(content io.ReaderAt, offset int64, byteCount int) []byte {
	buf := make([]byte, byteCount)
	byteCount, _ = content.ReadAt(buf, offset)
	return buf[:byteCount]
}
