// Package checkpoint stores a source's state in a file that is locked, versioned, checksummed and
// replaced atomically. The file has two lines of JSON: a header, and the state.
package checkpoint

import (
	"bytes"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
)

// Version is the format version that this release writes. Every later release must read it.
const Version = 1

// The errors that [File] wraps. Any other is a failure of the file system.
var (
	ErrCorrupt      = errors.New("the checkpoint is corrupt")
	ErrNewerVersion = errors.New("the checkpoint is from a newer release")
	ErrLocked       = errors.New("another process holds the checkpoint's lock")
)

// stateOptions reject an unknown field, so that a renamed one fails the tests of earlier versions.
var stateOptions = json.JoinOptions(json.RejectUnknownMembers(true), jsonv1.FormatDurationAsNano(true), jsontext.AllowInvalidUTF8(true))

type header struct {
	Version int    `json:"version"`
	CRC32   uint32 `json:"crc32"`
}

// File is the checkpoint with one key. It is not safe for concurrent use.
type File struct {
	path string
	lock *flock.Flock
	// setAsideSuffix is set while an unusable checkpoint is at path.
	setAsideSuffix string
}

// GetPath returns the path of the checkpoint with that key.
func GetPath(directory string, key []string) string {
	return filepath.Join(directory, fmt.Sprintf("checkpoint-%016x.json", xxhash.Sum64String(strings.Join(key, "\x00"))))
}

// NewFile returns the checkpoint at path. It does not access the file system.
func NewFile(path string) *File {
	return &File{path: path, lock: flock.New(strings.TrimSuffix(path, ".json") + ".lock")}
}

// Path returns the checkpoint's path.
func (f *File) Path() string { return f.path }

func (f *File) acquireLock() error {
	if err := os.MkdirAll(filepath.Dir(f.path), 0o700); err != nil || f.lock.Locked() {
		return err
	}
	isLocked, err := f.lock.TryLock()
	if err == nil && !isLocked {
		return ErrLocked
	}
	// A process that was killed while it wrote has left its temporary file.
	leftovers, _ := fs.Glob(os.DirFS(filepath.Dir(f.path)), "."+filepath.Base(f.path)+"*") // the pattern is valid
	for _, name := range leftovers {
		_ = os.Remove(filepath.Join(filepath.Dir(f.path), name)) // Write reports a read-only directory.
	}
	return err
}

// Read locks the checkpoint and returns its state, or nil if there is none. A checkpoint that it
// cannot use is renamed by the next Write, and never overwritten.
func (f *File) Read[T any]() (*T, error) {
	if err := f.acquireLock(); errors.Is(err, ErrLocked) { // Write reports the other errors.
		return nil, err
	}
	if _, err := os.Lstat(f.path); err != nil {
		return nil, nil
	}
	state := new(T)
	content, err := os.ReadFile(f.path)
	if err != nil {
		err = fmt.Errorf("%w: %w", ErrCorrupt, err)
	} else if err = decodeState(content, state); err == nil {
		return state, nil
	}
	f.setAsideSuffix = ".set-aside-" + time.Now().UTC().Format("20060102T150405.000Z")
	return nil, fmt.Errorf("%w; moving it to %s", err, f.path+f.setAsideSuffix)
}

func decodeState[T any](content []byte, state *T) error {
	headerLine, body, _ := bytes.Cut(content, []byte("\n"))
	var h header
	err := json.Unmarshal(headerLine, &h)
	switch {
	case err != nil:
	case h.Version > Version:
		return fmt.Errorf("%w: it has format version %d, and this release reads up to %d", ErrNewerVersion, h.Version, Version)
	case h.Version < 1 || h.CRC32 != crc32.ChecksumIEEE(body):
		err = errors.New("its version or checksum is invalid")
	default:
		err = json.Unmarshal(body, state, stateOptions)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	return nil
}

// Encode returns the content of a checkpoint that holds state.
func Encode[T any](state *T) ([]byte, error) {
	// The header is written last, padded to a fixed length, so that the state is not copied.
	const headerLength = len(`{"version":1,"crc32":4294967295}`)
	content := bytes.NewBufferString(strings.Repeat(" ", headerLength) + "\n")
	err := json.MarshalWrite(content, state, stateOptions)
	content.WriteByte('\n')
	headerLine, _ := json.Marshal(header{Version, crc32.ChecksumIEEE(content.Bytes()[headerLength+1:])}) // two numbers cannot fail
	copy(content.Bytes(), headerLine)
	return content.Bytes(), err
}

// Write replaces the checkpoint with the result of Encode, and flushes it to the disk.
func (f *File) Write(content []byte) error {
	if err := f.acquireLock(); err != nil {
		return err
	}
	if f.setAsideSuffix != "" {
		if err := os.Rename(f.path, f.path+f.setAsideSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		f.setAsideSuffix = ""
	}
	return renameio.WriteFile(f.path, content, 0o600, renameio.WithTempDir(filepath.Dir(f.path)))
}

// Remove deletes the checkpoint, if it is this process's own, and releases the lock.
func (f *File) Remove() {
	if f.lock.Locked() && f.setAsideSuffix == "" {
		_ = os.Remove(f.path) // A checkpoint that remains is only stale.
	}
	f.Close()
}

// Close releases the lock.
func (f *File) Close() { f.lock.Close() }
