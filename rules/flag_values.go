package rules

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"retry-exporter/internal/promql"
)

// Value reads and prints one threshold.
type Value interface {
	flag.Value
	validate() error
}

// ratioValue is written as 0.15 or as 15%.
type ratioValue struct{ value *float64 }

func (r ratioValue) String() string { return promql.FormatNumber(*r.value) }

func (r ratioValue) Set(text string) (err error) {
	digits, isPercent := strings.CutSuffix(text, "%")
	if isPercent {
		digits += "e-2"
	}
	if *r.value, err = strconv.ParseFloat(digits, 64); err != nil {
		return fmt.Errorf("%q is not a ratio, such as 0.15 or 15%%", text)
	}
	return nil
}

func (r ratioValue) validate() error {
	if *r.value > 0 && *r.value < 1 {
		return nil
	}
	return errors.New("it must be between 0 and 1, such as 0.15 or 15%")
}

type numberValue struct {
	value   *float64
	minimum float64
}

func (n numberValue) String() string { return promql.FormatNumber(*n.value) }

func (n numberValue) Set(text string) (err error) {
	if *n.value, err = strconv.ParseFloat(text, 64); err != nil {
		return fmt.Errorf("%q is not a number", text)
	}
	return nil
}

func (n numberValue) validate() error {
	if *n.value >= n.minimum && !math.IsInf(*n.value, 0) {
		return nil
	}
	return fmt.Errorf("it must be a finite number, at least %s", promql.FormatNumber(n.minimum))
}

type countValue struct {
	value   *int
	minimum int
}

func (c countValue) String() string { return strconv.Itoa(*c.value) }

func (c countValue) Set(text string) (err error) {
	if *c.value, err = strconv.Atoi(text); err != nil {
		return fmt.Errorf("%q is not an integer", text)
	}
	return nil
}

func (c countValue) validate() error {
	if *c.value < c.minimum {
		return fmt.Errorf("it must be at least %d", c.minimum)
	}
	return nil
}

type durationValue struct {
	value   *time.Duration
	minimum time.Duration
}

func (d durationValue) String() string { return promql.FormatDuration(*d.value) }

func (d durationValue) Set(text string) (err error) {
	if *d.value, err = time.ParseDuration(text); err != nil {
		return fmt.Errorf("%q is not a duration, such as 30s or 300ms", text)
	}
	return nil
}

func (d durationValue) validate() error {
	if *d.value < d.minimum {
		return fmt.Errorf("it must be at least %s", promql.FormatDuration(d.minimum))
	}
	return nil
}

// severityValue is warning or critical.
type severityValue struct{ value *Severity }

func (s severityValue) String() string { return s.value.String() }

func (s severityValue) Set(text string) error {
	for _, severity := range []Severity{Warning, Critical} {
		if strings.EqualFold(text, severity.String()) {
			*s.value = severity
			return nil
		}
	}
	return fmt.Errorf("%q is not a severity: expected critical or warning", text)
}

func (s severityValue) validate() error { return s.Set(s.String()) }
