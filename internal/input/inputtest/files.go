package inputtest

import (
	"io"
	"os"
	"path/filepath"
	"strings"
)

// ResolvePath returns name relative to Dir, unless it is "-", a URL or an absolute path.
func (f *Fixture) ResolvePath(name string) string {
	if name == "-" || filepath.IsAbs(name) || strings.Contains(name, "://") {
		return name
	}
	return filepath.Join(f.Dir, name)
}

// ResolvePaths applies ResolvePath to each of names.
func (f *Fixture) ResolvePaths(names ...string) (paths []string) {
	for _, name := range names {
		paths = append(paths, f.ResolvePath(name))
	}
	return paths
}

// OpenWriter opens the file name for appending, as a proxy does, and creates it if necessary.
func (f *Fixture) OpenWriter(name string) *os.File {
	f.T.Helper()
	f.RequireNoError(os.MkdirAll(filepath.Dir(f.ResolvePath(name)), 0o755))
	writer, err := os.OpenFile(f.ResolvePath(name), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	f.RequireNoError(err)
	f.T.Cleanup(func() { writer.Close() })
	return writer
}

// WriteText writes text to a file or connection.
func (f *Fixture) WriteText(writer io.Writer, text string) {
	f.T.Helper()
	_, err := io.WriteString(writer, text)
	f.RequireNoError(err)
}

// AppendText opens the file name, appends text, and closes it.
func (f *Fixture) AppendText(name, text string) {
	f.T.Helper()
	writer := f.OpenWriter(name)
	f.WriteText(writer, text)
	f.RequireNoError(writer.Close())
}

// AppendLines is like AppendText, with a newline after each of lines.
func (f *Fixture) AppendLines(name string, lines ...string) {
	f.T.Helper()
	f.AppendText(name, JoinLines(lines))
}

// RenameFile renames oldName to newName.
func (f *Fixture) RenameFile(oldName, newName string) {
	f.T.Helper()
	f.RequireNoError(os.Rename(f.ResolvePath(oldName), f.ResolvePath(newName)))
}

// RemoveFile deletes the file name.
func (f *Fixture) RemoveFile(name string) {
	f.T.Helper()
	f.RequireNoError(os.Remove(f.ResolvePath(name)))
}

// SetSymlink atomically makes name a symlink to target.
func (f *Fixture) SetSymlink(target, name string) {
	f.T.Helper()
	f.RequireNoError(os.Symlink(f.ResolvePath(target), f.ResolvePath("new-link")))
	f.RenameFile("new-link", name)
}

// CountOpenDescriptors returns the number of open file descriptors of the process.
func (f *Fixture) CountOpenDescriptors() int {
	dir, err := os.Open("/dev/fd")
	f.RequireNoError(err)
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	f.RequireNoError(err)
	return len(names)
}
