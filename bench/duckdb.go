package main

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/klauspost/compress/gzip"

	"retry-exporter/internal/traffic"
)

//go:embed baseline.sql
var duckDBQuery string

// compareWithDuckDB compares the wall time of analyze with that of DuckDB, on a plain log and on its archive.
func (b *bench) compareWithDuckDB() ([]measurement, error) {
	if _, err := exec.LookPath("duckdb"); err != nil {
		return nil, errors.New("DuckDB is the baseline: install it (conda-forge: duckdb-cli)")
	}
	plain, err := b.writeSteadyLog(traffic.NginxCustom, b.requestCount)
	if err != nil {
		return nil, err
	}
	defer plain.remove()
	archive := plain.deriveLog(".gz")
	defer archive.remove()
	if err := compressFile(archive.path, plain.path); err != nil {
		return nil, err
	}
	var measurements []measurement
	for _, c := range []struct {
		name   string
		log    *logFile
		target float64
	}{{"plain", plain, 3}, {"gzip", archive, 1.3}} {
		times, err := b.runInterleaved(2, func(i int) (float64, error) {
			result, err := []func(*logFile) (commandResult, error){b.runDuckDB, b.runAnalyzeForTotals}[i](c.log)
			return result.wall.Seconds(), err
		})
		if err != nil {
			return nil, err
		}
		measurements = append(measurements, requireAtLeast("times DuckDB's speed, "+c.name, "%.1fx", computeMedianRatio(times[0], times[1]), c.target).
			withDetails("%.2f s against %.2f s", computeMedian(times[1]), computeMedian(times[0])))
	}
	return measurements, nil
}

// runDuckDB runs the baseline's query, and checks its count of requests.
func (b *bench) runDuckDB(log *logFile) (commandResult, error) {
	query := strings.Replace(duckDBQuery, "$LOG", strings.ReplaceAll(log.path, "'", "''"), 1)
	result, err := b.runProgram("duckdb", nil, []string{"-csv", "-noheader", "-c", query}, 0)
	if expected := fmt.Sprint(log.truth.Total.EdgeRequests, ","); err == nil && !bytes.HasPrefix(result.stdout, []byte(expected)) {
		err = fmt.Errorf("DuckDB printed %q, expected it to start with %s", result.stdout, expected)
	}
	return result, err
}

func compressFile(outputPath, inputPath string) error {
	output, err := os.Create(outputPath)
	if err != nil {
		return err
	}
	writer := gzip.NewWriter(output)
	return errors.Join(appendFile(writer, inputPath), writer.Close(), output.Close())
}
