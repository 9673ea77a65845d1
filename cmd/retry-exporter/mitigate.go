package main

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/alecthomas/kingpin/v2"

	"retry-exporter/internal/config"
	"retry-exporter/internal/mitigate"
	"retry-exporter/internal/proxy"
)

const (
	defaultMitigationDirectory = "/var/lib/retry-storm"
	maxCap                     = 999_999_999
)

// mitigateFlags are the flags that need resolving before they become mitigate.Options.
type mitigateFlags struct {
	mitigate.Options
	isCapSet                 bool
	configPath, outputFormat string
}

func declareMitigateCommand(cmd *kingpin.CmdClause) action {
	var proxyNames, defaultAdmins []string
	for _, p := range proxy.Registry {
		if p.Mitigation.New != nil {
			proxyNames, defaultAdmins = append(proxyNames, p.Name), append(defaultAdmins, p.Mitigation.DefaultAdmin)
		}
	}
	f := &mitigateFlags{}
	cmd.Arg("step", "One of: "+strings.Join(mitigate.Steps, ", ")+".").Required().HintOptions(mitigate.Steps...).StringVar(&f.Step)
	cmd.Flag("proxy", "The proxy to control: "+strings.Join(proxyNames, ", ")+".").Required().HintOptions(proxyNames...).StringVar(&f.ProxyName)
	cmd.Flag("origin", "The origin to act on, as the alert names it.").PlaceHolder("NAME").StringVar(&f.Origin)
	cmd.Flag("all-origins", "Act on every origin of the proxy.").BoolVar(&f.AllOrigins)
	cmd.Flag("apply", "Act. Without it, only the plan is printed.").BoolVar(&f.Apply)
	cmd.Flag("force", "Act even if more requests would start to fail than fail now. An alert never does.").BoolVar(&f.Force)
	cmd.Flag("cap", "Concurrent requests on each host, or on an Envoy cluster. The default is the suggested cap.").
		PlaceHolder("N").IsSetByUser(&f.isCapSet).IntVar(&f.Cap)
	cmd.Flag("host", "The host for host-out and host-in. The default is every failing host. Repeatable.").StringsVar(&f.Hosts)
	cmd.Flag("for", "Restore an origin's settings this long after its last step.").Default("15m").DurationVar(&f.Lifetime)
	cmd.Flag("hold", "How long run serves stale, and then retries 2% of failures.").Default("5m").DurationVar(&f.Hold)
	cmd.Flag("metrics", "The exporter of this proxy.").Default("http://127.0.0.1:10183/metrics").StringVar(&f.MetricsURL)
	cmd.Flag("source", "The exporter's source for this proxy, if it has several.").PlaceHolder("NAME").StringVar(&f.Source)
	cmd.Flag("config.file", "The exporter's config file, if its origins block renames origins.").PlaceHolder("FILE").StringVar(&f.configPath)
	cmd.Flag("admin", "The proxy's command with its arguments, its admin URL or its runtime socket. The defaults are "+strings.Join(defaultAdmins, ", ")+".").StringVar(&f.Admin)
	cmd.Flag("pid-file", "Nginx's pid file.").Default("/run/nginx.pid").StringVar(&f.PIDFile)
	cmd.Flag("state-dir", "One directory for each proxy instance. The default is "+defaultMitigationDirectory+"/PROXY.").
		PlaceHolder("DIRECTORY").StringVar(&f.StateDirectory)
	cmd.Flag("output", "The output format: text or json.").Default("text").EnumVar(&f.outputFormat, "text", "json")
	return func(ctx context.Context, e env) error {
		if err := f.resolveOptions(e); err != nil {
			return err
		}
		ctx, cancel := cancelOnSignal(ctx)
		defer cancel()
		report, err := mitigate.Execute(ctx, f.Options)
		if f.outputFormat == "json" {
			err = errors.Join(err, json.MarshalWrite(e.stdout, report, jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true)))
			fmt.Fprintln(e.stdout)
		}
		if _, isUsageError := errors.AsType[mitigate.UsageError](err); isUsageError {
			return usageError{err}
		}
		return err
	}
}

func (f *mitigateFlags) resolveOptions(e env) error {
	p, err := proxy.FindByName(f.ProxyName)
	switch {
	case p == nil:
		return usageError{cmp.Or(err, errors.New("--proxy is empty"))}
	case p.Mitigation.New == nil:
		return usageError{fmt.Errorf("mitigate does not support %s", p.Name)}
	case f.isCapSet && (f.Cap < 1 || f.Cap > maxCap):
		return usageError{fmt.Errorf("--cap is %d, expected 1 to %d", f.Cap, maxCap)}
	}
	if f.configPath != "" {
		if f.ListedOrigins, err = config.LoadListedOrigins(f.configPath); err != nil {
			return err
		}
	}
	f.ProxyName, f.Driver = p.Name, p.Mitigation
	f.Admin = strings.TrimSuffix(cmp.Or(f.Admin, p.Mitigation.DefaultAdmin), "/")
	f.StateDirectory = cmp.Or(f.StateDirectory, filepath.Join(defaultMitigationDirectory, p.Name))
	if f.Output = e.stdout; f.outputFormat == "json" {
		f.Output = io.Discard
	}
	f.OpenNotification = func() (io.ReadCloser, error) {
		if path := os.Getenv("STORM_NOTIFICATION"); path != "" {
			return os.Open(path)
		}
		return io.NopCloser(e.stdin), nil
	}
	executable, err := os.Executable()
	f.TimerCommand = []string{
		executable, "mitigate", mitigate.TimerStep, "--apply",
		"--proxy=" + p.Name, "--admin=" + f.Admin, "--pid-file=" + f.PIDFile, "--state-dir=" + f.StateDirectory,
	}
	return err
}
