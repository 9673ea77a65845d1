package driver

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Directory is a directory of small files that only its owner can read. It is
// created by the first write.
type Directory string

// GetPath returns the path of the file name.
func (d Directory) GetPath(name string) string { return filepath.Join(string(d), name) }

// ReadFile returns the text of the file name, and whether the file exists.
func (d Directory) ReadFile(name string) (text string, exists bool, err error) {
	data, err := os.ReadFile(d.GetPath(name))
	if errors.Is(err, fs.ErrNotExist) {
		return "", false, nil
	}
	return string(data), err == nil, err
}

// WriteFile replaces the file name atomically and durably.
func (d Directory) WriteFile(name, text string) error {
	path := d.GetPath(name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// Remove deletes the files or directories of those names that exist.
func (d Directory) Remove(names ...string) (err error) {
	for _, name := range names {
		err = errors.Join(err, os.RemoveAll(d.GetPath(name)))
	}
	return err
}
