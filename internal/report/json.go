package report

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"retry-exporter/internal/analysis"
)

// WriteJSONWithSeries is [WriteJSON] with the series of the charts.
func WriteJSONWithSeries(w io.Writer, r *analysis.Result) error {
	r.AddSeries()
	return WriteJSON(w, r)
}

// WriteJSON writes the complete result as JSON.
func WriteJSON(w io.Writer, r *analysis.Result) error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	// The encoder does not escape C1 controls and direction marks, which terminals interpret.
	out := bufio.NewWriter(w)
	for {
		i := bytes.IndexFunc(text, func(r rune) bool { return r > '~' && !strconv.IsPrint(r) })
		if i < 0 {
			break
		}
		r, size := utf8.DecodeRune(text[i:])
		fmt.Fprintf(out, "%s", text[:i])
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(out, `\u%04x`, unit)
		}
		text = text[i+size:]
	}
	fmt.Fprintf(out, "%s\n", text)
	return out.Flush()
}
