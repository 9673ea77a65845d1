package main

import (
	"cmp"
	"errors"
	"reflect"
	"strings"

	"github.com/alecthomas/kingpin/v2"

	"retry-exporter/internal/config"
	"retry-exporter/internal/proxy"
	"retry-exporter/internal/proxyconf"
)

// declareSourceFlags declares the SOURCE that run, analyze and check share.
func declareSourceFlags(cmd *kingpin.CmdClause) *config.Source {
	s := &config.Source{}
	cmd.Flag("proxy", "The proxy that writes the logs: "+strings.Join(proxy.ListNames(), ", ")+". It is detected if omitted.").
		HintOptions(proxy.ListNames()...).StringVar(&s.Proxy)
	cmd.Flag("format", "A preset's name, or the format string from the proxy's config. If omitted, the format is detected or inferred.").
		PlaceHolder("PRESET|STRING").HintOptions(proxy.ListPresetNames(nil)...).StringVar(&s.Format)
	cmd.Flag("proxy.config", "The proxy's own config, in which to find the logs, their formats and the pools.").
		PlaceHolder("FILE").StringVar(&s.ProxyConfig)
	cmd.Flag("origin-field", "The field that names the origin, written as in the format.").
		PlaceHolder("FIELD").StringVar(&s.OriginField)
	cmd.Flag("queue-field", "A field that holds the origin's own queue time in seconds, used instead of the estimate.").
		PlaceHolder("FIELD").StringVar(&s.QueueField)
	cmd.Flag("envoy.per-attempt", "The log has only Envoy's per-attempt lines.").BoolVar(&s.PerAttempt)
	cmd.Arg("log", "One of: "+config.LogKinds+".").SetValue((*logArgs)(&s.Logs))
	return s
}

// declareConfigFileFlag declares the alternative to the flags of declareSourceFlags.
func declareConfigFileFlag(cmd *kingpin.CmdClause) *string {
	return cmd.Flag("config.file", "A YAML config file, instead of the source flags and log arguments.").PlaceHolder("FILE").String()
}

// resolveConfig resolves the config file at path, or source if path is empty.
func resolveConfig(source config.Source, path string) (config.Resolved, error) {
	switch {
	case path == "":
		return source.Resolve()
	case !reflect.ValueOf(source).IsZero():
		return config.Resolved{}, usageError{errors.New("--config.file cannot be combined with log arguments or source flags")}
	}
	return config.Load(path)
}

// logArgs collects LOG arguments. Kingpin passes "-" as the empty string,
// which execute rejects as a literal argument.
type logArgs []string

func (l *logArgs) Set(arg string) error {
	*l = append(*l, cmp.Or(arg, "-"))
	return nil
}

func (l *logArgs) String() string { return strings.Join(*l, " ") }

func (l *logArgs) IsCumulative() bool { return true }

// logBiasWarnings logs the settings in the proxy's config that bias the metrics.
func logBiasWarnings(e env, warnings []proxyconf.Warning) {
	for _, w := range warnings {
		e.logger.Warn(w.Message, "file", w.File, "line", w.Line)
	}
}
