package checkpoint

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
)

type testState struct {
	Count int `json:"count"`
}

func writeState(t *testing.T, f *File, count int) {
	t.Helper()
	content, err := Encode(&testState{count})
	if err := errors.Join(err, f.Write(content)); err != nil {
		t.Fatal(err)
	}
}

func TestLockExcludesASecondProcess(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "c.json")
	first, second := NewFile(path), NewFile(path)
	if state, err := first.Read[testState](); state != nil || err != nil {
		t.Fatalf("Read without a checkpoint = %v, %v", state, err)
	}
	writeState(t, first, 1)
	if _, err := second.Read[testState](); !errors.Is(err, ErrLocked) || !errors.Is(second.Write(nil), ErrLocked) {
		t.Errorf("the second Read returns %v, expected ErrLocked from it and from Write", err)
	}
	first.Close()
	defer second.Close()
	if state, err := second.Read[testState](); err != nil || state.Count != 1 {
		t.Errorf("Read = %v, %v", state, err)
	}
}

func TestUnusableCheckpointIsSetAside(t *testing.T) {
	valid, _ := Encode(&testState{12345})
	for name, c := range map[string]struct {
		content  []byte
		expected error
	}{
		"empty":         {nil, ErrCorrupt},
		"zero-filled":   {make([]byte, 4096), ErrCorrupt},
		"truncated":     {valid[:len(valid)-5], ErrCorrupt},
		"changed digit": {bytes.Replace(valid, []byte("12345"), []byte("12346"), 1), ErrCorrupt},
		"newer":         {[]byte("{\"version\":2,\"compression\":\"new\"}\nanything"), ErrNewerVersion},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "c.json")
			leftover := filepath.Join(filepath.Dir(path), ".c.json123")
			if err := errors.Join(os.WriteFile(path, c.content, 0o600), os.WriteFile(leftover, nil, 0o600)); err != nil {
				t.Fatal(err)
			}
			f := NewFile(path)
			defer f.Close()
			if state, err := f.Read[testState](); state != nil || !errors.Is(err, c.expected) {
				t.Fatalf("Read = %v, %v; expected %v", state, err, c.expected)
			}
			writeState(t, f, 1)
			writeState(t, f, 2)
			setAside, _ := filepath.Glob(path + ".*")
			if len(setAside) != 1 {
				t.Fatalf("the files set aside are %v", setAside)
			}
			if content, _ := os.ReadFile(setAside[0]); !bytes.Equal(content, c.content) {
				t.Errorf("the file set aside holds %q", content)
			}
			if _, err := os.Stat(leftover); err == nil {
				t.Error("a temporary file of an earlier process remains")
			}
		})
	}
}

func FuzzDecodeState(f *testing.F) {
	valid, _ := Encode(&testState{1})
	f.Add(valid)
	f.Fuzz(func(t *testing.T, content []byte) {
		if err := decodeState(content, new(testState)); err != nil && !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrNewerVersion) {
			t.Errorf("the error %v has no reason", err)
		}
	})
}
