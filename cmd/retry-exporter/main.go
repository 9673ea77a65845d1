// Command retry-exporter reads proxy logs and detects retry storms.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"syscall"

	"github.com/alecthomas/kingpin/v2"
	"github.com/prometheus/common/promslog"
	promslogflag "github.com/prometheus/common/promslog/flag"
	"github.com/prometheus/common/version"

	"retry-exporter/internal/mitigate"
)

func main() {
	// make sets version.Version with a linker flag. go install records the module version
	// instead.
	if build, ok := debug.ReadBuildInfo(); ok {
		version.Version = cmp.Or(version.Version, build.Main.Version)
	}
	os.Exit(execute(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// env holds a command's streams and logger. Reports go to stdout, and all other output to
// stderr.
type env struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	logger         *slog.Logger
}

// action runs a command once its flags are parsed.
type action func(ctx context.Context, e env) error

// commands lists each command with the function that declares its flags.
var commands = []struct {
	name, help string
	declare    func(*kingpin.CmdClause) action
}{
	{"run", "Follow logs and serve metrics. This is the default.", declareRunCommand},
	{"demo", "Run on a built-in, simulated storm.", declareDemoCommand},
	{"analyze", "Generate an incident report from log files.", declareAnalyzeCommand},
	{"check", "List the signals of a log format, and audit the retry policy.", declareCheckCommand},
	{"mitigate", "Stop one origin's storm on a running proxy, and restore its settings.", declareMitigateCommand},
	{"rules", "Write the Prometheus rule file to stdout.", declareRulesCommand},
	{"dashboards", "Write the Grafana dashboards to a directory.", declareDashboardsCommand},
	{"chown-storage", "Give a storage directory to a user.", declareChownStorageCommand},
}

// usageError is an invalid command line, which exits with code 2. A refused mitigation
// exits with 3, and any other error with 1.
type usageError struct{ error }

func (u usageError) Unwrap() error { return u.error }

func execute(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	app := kingpin.New("retry-exporter", "Detects retry storms in the logs of Nginx, Envoy, Varnish and HAProxy.")
	app.UsageWriter(stdout).ErrorWriter(stderr).Version(version.Print(app.Name)).HelpFlag.Short('h')
	logging := &promslog.Config{Writer: stderr}
	promslogflag.AddFlags(app, logging)
	actions := map[string]action{}
	for _, c := range commands {
		actions[c.name] = c.declare(app.Command(c.name, c.help))
	}
	if len(args) > 0 && args[0] != "--help" && args[0] != "-h" {
		app.GetCommand("run").Default()
	}

	name, err := app.Parse(args)
	if name == "run" {
		queue := startLogQueue(stderr)
		defer queue.Close()
		stderr, logging.Writer = queue, queue
	}
	switch emptyIndex := slices.Index(args, ""); {
	case emptyIndex == 0 || emptyIndex > 0 && args[emptyIndex-1] != "--"+storagePathFlag:
		err = usageError{fmt.Errorf("argument %d is empty: is a shell variable unset?", emptyIndex+1)}
	case err != nil:
		err = usageError{fmt.Errorf("%w; see --help", err)}
	default:
		err = actions[name](ctx, env{stdin, stdout, stderr, promslog.New(logging)})
	}
	if err == nil {
		return 0
	}
	fmt.Fprintf(stderr, "retry-exporter: %v\n", err)
	if errors.As(err, &usageError{}) {
		return 2
	}
	if errors.Is(err, mitigate.ErrRefused) {
		return 3
	}
	return 1
}

// cancelOnSignal returns a context that SIGINT or SIGTERM cancels.
func cancelOnSignal(ctx context.Context) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
}
