package nginx

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"retry-exporter/parsers/nginx/lexer"
)

// An edited line keeps its original in a comment. Restoring reads those comments, so it
// preserves the edits that others made meanwhile.
const (
	lineMarker = " # retry-exporter was: "
	// splitLineMarker ends the first part of a line whose end is within a string or Lua code,
	// where a comment cannot stand. The next line is the unchanged remainder.
	splitLineMarker = " # retry-exporter split this line, was: "
	// scriptLineMarker is the lineMarker of release 0.1.0.
	scriptLineMarker = " # storm.sh was: "
)

// removeEdits returns the original of text, byte for byte.
func removeEdits(text string) string {
	var original strings.Builder
	for line := range strings.Lines(text) {
		if _, firstPart, found := strings.Cut(line, splitLineMarker); found {
			line = strings.TrimSuffix(firstPart, "\n")
		} else if _, originalLine, found := strings.Cut(line, lineMarker); found {
			line = originalLine
		} else if _, originalLine, found := strings.Cut(line, scriptLineMarker); found {
			line = originalLine
		}
		original.WriteString(line)
	}
	return original.String()
}

// insertTexts inserts each text at its offset, which is between two tokens, and marks the edited lines.
func insertTexts(original string, textByOffset map[int]string) string {
	var edited strings.Builder
	offsets, lineStart := slices.Sorted(maps.Keys(textByOffset)), 0
	for line := range strings.Lines(original) {
		content, copiedLength, isEdited := strings.TrimRight(line, "\r\n"), 0, false
		for ; len(offsets) > 0 && offsets[0] <= lineStart+len(content); offsets = offsets[1:] {
			column := offsets[0] - lineStart
			edited.WriteString(line[copiedLength:column] + textByOffset[offsets[0]])
			copiedLength, isEdited = column, true
		}
		switch {
		case !isEdited:
			edited.WriteString(line)
		case canAppendComment(content[copiedLength:]):
			edited.WriteString(content[copiedLength:] + lineMarker + line)
		default:
			edited.WriteString(splitLineMarker + line[:copiedLength] + "\n" + line[copiedLength:])
		}
		lineStart += len(line)
	}
	return edited.String()
}

// canAppendComment reports whether text, which starts between two tokens, also ends outside any token.
func canAppendComment(text string) bool {
	for tokens := lexer.New(text); ; {
		switch token, err := tokens.Next(); {
		case err != nil || token.Kind == lexer.Word && strings.HasSuffix(token.Text, "_by_lua_block"):
			return false
		case token.Kind == lexer.EOF:
			return true
		}
	}
}

// readOriginalFile returns the text of path without edits, and the path without symlinks.
func readOriginalFile(path string) (realPath, original string, err error) {
	if realPath, err = filepath.EvalSymlinks(path); err != nil {
		return "", "", err
	}
	text, err := os.ReadFile(realPath)
	return realPath, removeEdits(string(text)), err
}

// savedJournalFile holds the path, the old text and the new text of a write in progress,
// separated by NUL bytes.
const savedJournalFile = "write-journal"

// replaceFile writes text to path if it differs. It writes in place, which keeps the file's
// owner, mode, links and mounts, and is therefore journalled.
func (m *mitigator) replaceFile(path, text string) error {
	data, err := os.ReadFile(path)
	if err != nil || string(data) == text {
		return err
	}
	changedPaths, _, err := m.Saved.ReadFile(savedChangedFile)
	if err == nil && !slices.Contains(strings.Split(changedPaths, "\n"), path) {
		err = errors.Join(m.Saved.WriteFile(filepath.Join(savedCopiesDirectory, path), string(data)), m.Saved.WriteFile(savedChangedFile, changedPaths+path+"\n"))
	}
	if err = errors.Join(err, m.Saved.WriteFile(savedReloadFile, ""), m.Saved.WriteFile(savedJournalFile, path+"\x00"+string(data)+"\x00"+text)); err != nil {
		return err
	}
	if err := overwriteFile(path, text); err != nil {
		return err
	}
	return m.Saved.Remove(savedJournalFile)
}

func overwriteFile(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	if _, err = file.WriteString(text); err == nil {
		err = file.Truncate(int64(len(text)))
	}
	return errors.Join(err, file.Sync(), file.Close())
}

// finishInterruptedWrite restores the old text of a file that a killed write left as a prefix
// of the new text followed by the rest of the old one. Any other content is left as it is.
func (m *mitigator) finishInterruptedWrite() error {
	journal, exists, err := m.Saved.ReadFile(savedJournalFile)
	if !exists {
		return err
	}
	path, texts, _ := strings.Cut(journal, "\x00")
	oldText, newText, _ := strings.Cut(texts, "\x00")
	data, _ := os.ReadFile(path) // A file that is gone needs no repair.
	writtenLength := 0
	for writtenLength < min(len(data), len(newText)) && data[writtenLength] == newText[writtenLength] {
		writtenLength++
	}
	if text := string(data); text != oldText && text != "" && text[writtenLength:] == oldText[min(writtenLength, len(oldText)):] {
		if err := overwriteFile(path, oldText); err != nil {
			return err
		}
	}
	return m.Saved.Remove(savedJournalFile)
}
