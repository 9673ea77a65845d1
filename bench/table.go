package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

const mebibyte = 1 << 20

// row is one experiment. Its error is a count mismatch or a failed run.
type row struct {
	name           string
	runMeasurement func() ([]measurement, error)
}

// measurement is one line of the table.
type measurement struct {
	name, value, target string
	// result is empty where there is no target.
	result string
}

const (
	resultMet    = "met"
	resultMissed = "MISSED"
	resultFailed = "FAILED"
)

// newMeasurement returns a measurement with no target. layout is a fmt format string.
func newMeasurement(name, layout string, value float64) measurement {
	return measurement{name: name, value: fmt.Sprintf(layout, value)}
}

func requireAtLeast(name, layout string, value, target float64) measurement {
	return compareWithTarget(name, layout, value, "at least ", target, value >= target)
}

func requireAtMost(name, layout string, value, target float64) measurement {
	return compareWithTarget(name, layout, value, "at most ", target, value <= target)
}

func compareWithTarget(name, layout string, value float64, bound string, target float64, ok bool) measurement {
	f := newMeasurement(name, layout, value)
	f.target, f.result = bound+fmt.Sprintf(layout, target), resultMissed
	if ok {
		f.result = resultMet
	}
	return f
}

// withDetails appends details, such as the operands of a ratio.
func (f measurement) withDetails(layout string, args ...any) measurement {
	f.value += " (" + fmt.Sprintf(layout, args...) + ")"
	return f
}

func selectRows(rows []row, pattern *regexp.Regexp) ([]row, error) {
	var selected []row
	var names []string
	for _, r := range rows {
		names = append(names, r.name)
		if pattern.MatchString(r.name) {
			selected = append(selected, r)
		}
	}
	if len(selected) == 0 {
		return nil, fmt.Errorf("no row matches %q; the rows are %s", pattern, strings.Join(names, ", "))
	}
	return selected, nil
}

// measureRows runs the rows sequentially, and then prints their table.
func measureRows(ctx context.Context, rows []row, out, progress io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ROW\tMEASURE\tFIGURE\tTARGET\tRESULT")
	var errs []error
	for i, r := range rows {
		fmt.Fprintf(progress, "[%d/%d] %s\n", i+1, len(rows), r.name)
		measurements, err := r.runMeasurement()
		if ctx.Err() != nil {
			errs = append(errs, errors.New("interrupted"))
			break
		}
		if err != nil {
			measurements = append(measurements, measurement{name: "exact counts", value: "see below", result: resultFailed})
			errs = append(errs, fmt.Errorf("%s: %w", r.name, err))
		}
		for _, f := range measurements {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", r.name, f.name, f.value, cmp.Or(f.target, "-"), cmp.Or(f.result, "-"))
			if f.result == resultMissed {
				errs = append(errs, fmt.Errorf("%s missed its target: %s", r.name, f.name))
			}
		}
	}
	return errors.Join(append(errs, table.Flush())...)
}

func computeMedian[T cmp.Ordered](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

func toMilliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
