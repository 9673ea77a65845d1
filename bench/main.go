// Bench measures the retry-exporter binary through the interfaces that users
// call, on generated logs, and checks every run's counts against the traffic
// model's ground truth. It needs Linux, and mtail as the baseline.
//
//	go run ./bench [--rows=REGEXP] [--seed=N] [--reference-binary=FILE]
//	go run ./bench soak [--duration=10m]
//	go run ./bench generate [--format=NAME] FILE
//
// It exits 1 if a count is wrong or a target is missed.
package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/alecthomas/kingpin/v2"
)

// bench is the state of one run of the program.
type bench struct {
	// ctx is cancelled on an interrupt, which terminates every child process.
	ctx         context.Context
	dir, binary string
	// referenceBinary is a build to compare the healthy row with, or empty.
	referenceBinary string
	seed            uint64
	// requestCount is the size of the large input. The small one is a tenth.
	requestCount int
	maxRuns      int
	// steadyLogs holds the baseline format's logs by request count, since most rows use them.
	steadyLogs map[int]*logFile
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	b := &bench{ctx: ctx, steadyLogs: map[int]*logFile{}}

	app := kingpin.New("bench", "Measures retry-exporter on generated logs.")
	app.Flag("seed", "Seed of the generated traffic.").Default("1").Uint64Var(&b.seed)
	app.Flag("requests", "Requests in the large input. The small one has a tenth.").Default("1000000").IntVar(&b.requestCount)
	app.Flag("binary", "The binary to measure, instead of a new build.").ExistingFileVar(&b.binary)

	table := app.Command("table", "Measure each path against its target.").Default()
	rowPattern := table.Flag("rows", "Measure only the rows whose name matches this regular expression.").Default(".").Regexp()
	table.Flag("runs", "Number of runs of each throughput measurement. The median is reported.").Default("3").IntVar(&b.maxRuns)
	table.Flag("reference-binary", "A build without attribution. The row nginx-healthy measures both binaries, and compares their CPU time.").
		ExistingFileVar(&b.referenceBinary)

	soak := app.Command("soak", "Follow a busy, rotating log for a long time.")
	duration := soak.Flag("duration", "Duration of the run.").Default("10m").Duration()

	generate := app.Command("generate", "Write the large input to a file, and print the flags that parse it.")
	format := generate.Flag("format", "The log's format.").Default("nginx-text").HintOptions(listFormatNames()...).Enum(listFormatNames()...)
	file := generate.Arg("file", "The file to write.").Required().String()

	command, err := app.Parse(args)
	switch {
	case err != nil:
		return err
	case command == generate.FullCommand():
		return b.generateLog(*format, *file)
	case command == soak.FullCommand():
		return b.runBenchmarks([]row{{"soak", func() ([]measurement, error) { return b.runSoak(*duration) }}})
	case b.maxRuns < 1 || b.requestCount < 1000:
		return fmt.Errorf("--runs must be at least 1, and --requests at least 1000")
	}
	rows, err := selectRows(b.listRows(), *rowPattern)
	if err != nil {
		return err
	}
	return b.runBenchmarks(rows)
}

// runBenchmarks builds the binary, measures the rows and prints their table.
func (b *bench) runBenchmarks(rows []row) (err error) {
	if b.dir, err = os.MkdirTemp("", "retry-exporter-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if b.binary == "" {
		b.binary = filepath.Join(b.dir, "retry-exporter")
		build := exec.CommandContext(b.ctx, "go", "build", "-o", b.binary, "retry-exporter/cmd/retry-exporter")
		if out, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("building the exporter: %w\n%s", err, out)
		}
	}
	return measureRows(b.ctx, rows, os.Stdout, os.Stderr)
}
