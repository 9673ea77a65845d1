package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kingpin/v2"
	"github.com/prometheus/common/model"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"retry-exporter/internal/analysis"
	"retry-exporter/internal/pipeline"
	"retry-exporter/internal/report"
	"retry-exporter/rules"
)

var reportWriters = map[string]func(io.Writer, *analysis.Result) error{
	"text": report.WriteText,
	"json": report.WriteJSON,
	"html": report.WriteHTML,
}

// reportThresholdFlags are the flags of the rules command that affect a report.
var reportThresholdFlags = []string{"warn-ratio", "warn-for", "page-ratio", "page-retry-rate", "failover-severity",
	"failing-ratio", "failing-requests", "failing-for",
	"hedge-delay", "latency-gap-rise", "waves", "budget-ratio", "budget-for", "rejection-rate", "shed-ratio"}

// analysisInput holds the logs and the time window of the incident or of the baseline.
type analysisInput struct {
	// flagPrefix precedes "since" and "until" in the names of its flags.
	flagPrefix   string
	since, until string

	specs []pipeline.Spec
	// notes describe the configured logs that specs omits.
	notes   []string
	options analysis.Options
}

func declareAnalyzeCommand(cmd *kingpin.CmdClause) action {
	source, configFile := declareSourceFlags(cmd), declareConfigFileFlag(cmd)
	output := cmd.Flag("output", "Output format: text, json, or html (one self-contained file).").Default("text").Enum("text", "json", "html")
	includeSeries := cmd.Flag("series", "Include the charts' series in the JSON report.").Bool()
	incident, baseline := &analysisInput{flagPrefix: "--"}, &analysisInput{flagPrefix: "--baseline."}
	var baselineLogs logArgs
	cmd.Flag("since", `Count requests from this time, inclusive: "2030-05-06 07:08", an RFC 3339 time, or an age such as 2h.`).PlaceHolder("TIME").StringVar(&incident.since)
	cmd.Flag("until", "Count requests until this time, exclusive.").PlaceHolder("TIME").StringVar(&incident.until)
	cmd.Flag("baseline", "A steady-state log to compare with. Repeatable.").PlaceHolder("LOG").SetValue(&baselineLogs)
	cmd.Flag("baseline.since", "Like --since, for the baseline.").PlaceHolder("TIME").StringVar(&baseline.since)
	cmd.Flag("baseline.until", "Like --until, for the baseline.").PlaceHolder("TIME").StringVar(&baseline.until)
	zone := cmd.Flag("timezone", "Time zone for input and output times: UTC, Local, or a name such as Europe/Amsterdam.").Default("UTC").String()
	privacy := declarePrivacyFlags(cmd, analysis.Privacy{ShowEndpoints: true})
	options := analysis.Options{Thresholds: rules.DefaultThresholds()}
	for _, s := range options.Thresholds.ListSettings() {
		if slices.Contains(reportThresholdFlags, s.Flag) {
			cmd.Flag(s.Flag, s.Help).Default(s.Value.String()).SetValue(s.Value)
		}
	}

	return func(ctx context.Context, e env) (err error) {
		options.Privacy = *privacy
		// The report contains everything that the pipeline would log, except the lines themselves.
		if options.Logger = e.logger; !e.logger.Enabled(ctx, slog.LevelDebug) {
			options.Logger = slog.New(slog.DiscardHandler)
		}
		if options.Zone, err = time.LoadLocation(*zone); err != nil {
			return usageError{fmt.Errorf("--timezone: %w", err)}
		}
		err = errors.Join(options.Thresholds.Validate(), incident.resolveOptions(options), incident.resolveSpecs(e, *source, *configFile))
		switch {
		case err != nil:
		case len(baselineLogs) > 0 || *configFile != "" && baseline.since+baseline.until != "":
			err = errors.Join(baseline.resolveOptions(options), baseline.resolveBaselineSpecs(e, incident, *source, baselineLogs))
		case baseline.since+baseline.until != "":
			err = errors.New("--baseline.since and --baseline.until need --baseline")
		default:
			baseline = nil
		}
		write := reportWriters[*output]
		if *includeSeries {
			if write = report.WriteJSONWithSeries; *output != "json" {
				err = errors.Join(err, errors.New("--series needs --output=json"))
			}
		}
		if err != nil {
			return usageError{err}
		}
		return writeReport(e, incident, baseline, write)
	}
}

// writeReport writes a report of the readable logs, and returns the errors of the others.
func writeReport(e env, incident, baseline *analysisInput, write func(io.Writer, *analysis.Result) error) error {
	// The heap is mostly packed minutes, which contain no pointers for the collector to scan.
	defer debug.SetGCPercent(debug.SetGCPercent(25))
	r, err := incident.analyzeLogs(e, "Reading")
	if r == nil {
		return err
	}
	r.Notes = append(r.Notes, incident.notes...)
	if baseline != nil {
		baselineResult, baselineErr := baseline.analyzeLogs(e, "Reading the baseline")
		if baselineResult != nil {
			r.CompareWithBaseline(baselineResult)
		} else {
			r.Notes = append(r.Notes, fmt.Sprintf("The baseline could not be read, so nothing is compared with it: %s.", baselineErr))
		}
		if baselineErr != nil {
			err = errors.Join(err, fmt.Errorf("--baseline: %w", baselineErr))
		}
	}
	return errors.Join(err, write(e.stdout, r))
}

func (a *analysisInput) resolveOptions(o analysis.Options) (err error) {
	if o.Since, err = parseTimeOrAge(a.since, o.Zone, time.Now()); err != nil {
		return fmt.Errorf("%ssince: %w", a.flagPrefix, err)
	}
	if o.Until, err = parseTimeOrAge(a.until, o.Zone, time.Now()); err != nil {
		return fmt.Errorf("%suntil: %w", a.flagPrefix, err)
	}
	if !o.Until.IsZero() && !o.Since.Before(o.Until) {
		return fmt.Errorf("%[1]ssince must be before %[1]suntil", a.flagPrefix)
	}
	a.options = o
	return nil
}

func (a *analysisInput) analyzeLogs(e env, progressLabel string) (*analysis.Result, error) {
	options := a.options
	options.Stdin = e.stdin
	if f, ok := e.stderr.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		var bar *progressbar.ProgressBar
		options.Progress = func(read, total int64) {
			if bar == nil {
				bar = progressbar.NewOptions64(max(total, -1), progressbar.OptionSetWriter(f), progressbar.OptionSetDescription(progressLabel),
					progressbar.OptionShowBytes(true), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
			}
			if total >= 0 && total != bar.GetMax64() { // Each source has its own total.
				bar.Reset()
				bar.ChangeMax64(total)
			}
			_ = bar.Set64(read) // It fails only if a log has grown since it was opened.
		}
		defer func() {
			if bar != nil {
				_ = bar.Finish() // A terminal error must not fail the report.
			}
		}()
	}
	return analysis.AnalyzeSources(a.specs, options)
}

// parseTimeOrAge parses a time, or an age relative to now. It returns the zero time for
// "".
func parseTimeOrAge(text string, zone *time.Location, now time.Time) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if age, err := model.ParseDuration(text); err == nil {
		return now.Add(-time.Duration(age)), nil
	}
	normalized := strings.Replace(strings.ToUpper(text), "T", " ", 1)
	for _, layout := range []string{time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		for _, offset := range []string{"Z07:00", "Z0700", " Z07:00", " Z0700"} {
			if t, err := time.Parse(layout+offset, normalized); err == nil {
				return t, nil
			}
		}
		if t, err := time.ParseInLocation(layout, normalized, zone); err == nil {
			return t, checkUnambiguous(t, layout, normalized)
		}
	}
	return time.Time{}, fmt.Errorf(`%q is not a time such as "2030-05-06 07:08" or 2030-05-06T07:08:09+02:00, nor an age such as 2h`, text)
}

// checkUnambiguous rejects a local time that a daylight saving transition skips or
// repeats.
func checkUnambiguous(t time.Time, layout, text string) error {
	wallTime, _ := time.Parse(layout, text) // The caller has parsed text with this layout.
	hasSameWallTime := func(u time.Time) bool { return u.Format(time.DateTime) == wallTime.Format(time.DateTime) }
	if layout == time.DateOnly || hasSameWallTime(t) && !hasSameWallTime(t.Add(time.Hour)) && !hasSameWallTime(t.Add(-time.Hour)) {
		return nil
	}
	return fmt.Errorf("%s is skipped or repeated in time zone %s; add its offset, such as %s", text, t.Location(), t.Format("-07:00"))
}
