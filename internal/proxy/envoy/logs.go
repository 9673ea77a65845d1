package envoy

import (
	"cmp"
	"encoding/base64"
	"path/filepath"
	"slices"
	"strings"

	"retry-exporter/internal/proxyconf"
)

// DiscoverLogs selects the access logs to read.
func (e *Config) DiscoverLogs(rankFormat proxyconf.RankFunc) proxyconf.Discovery {
	groups, warnings := e.buildLogGroups()
	return proxyconf.SelectLogs(groups, warnings, e.unread, rankFormat)
}

// buildLogGroups returns one group for each HTTP connection manager. Listeners and TCP proxies log
// connections, which are not requests.
func (e *Config) buildLogGroups() (groups []*proxyconf.LogGroup, warnings []proxyconf.Warning) {
	for _, manager := range e.ConnectionManagers {
		group := &proxyconf.LogGroup{ProxyingScopeCount: 1, Outputs: e.listOutputs(manager.Get("access_log"))}
		if repeatSetting := findRepeatSetting(manager); repeatSetting != nil {
			for _, output := range group.Outputs {
				if !hasOperator(output, "%ACCESS_LOG_TYPE%") {
					output.AddWarning(proxyconf.WeightUnreliable, "%s logs a request more than once, and each line is counted; add %%ACCESS_LOG_TYPE%% to the format", repeatSetting.Key)
				}
			}
		}
		for _, filter := range manager.Get("http_filters").Items() {
			addUpstreamLogs(group, e.listOutputs(getTypedConfig(filter).Get("upstream_log")))
		}
		if len(group.Outputs) == 0 {
			warnings = append(warnings, manager.Warnf("this connection manager has no file or stdout access log, so its requests are not counted"))
		}
		groups = append(groups, group)
	}
	return groups, warnings
}

func getTypedConfig(extension *Node) *Node {
	return cmp.Or(extension.Get("typed_config"), extension.Get("config"))
}

func hasOperator(output *proxyconf.LogOutput, operator string) bool {
	return strings.Contains(strings.ToUpper(output.Format), operator)
}

// addUpstreamLogs adds the router's per-attempt logs to group, and adjusts the weights. They have
// no edge requests, so they are selected only if no access log shows retries.
func addUpstreamLogs(group *proxyconf.LogGroup, upstreamLogs []*proxyconf.LogOutput) {
	accessLogs := slices.Clone(group.Outputs)
	hasAttemptCount := slices.ContainsFunc(accessLogs, func(output *proxyconf.LogOutput) bool {
		return output.Weight > proxyconf.WeightUnreliable && hasOperator(output, "%UPSTREAM_REQUEST_ATTEMPT_COUNT")
	})
	for _, output := range upstreamLogs {
		i := slices.IndexFunc(accessLogs, func(accessLog *proxyconf.LogOutput) bool { return accessLog.Target == output.Target })
		switch {
		case i >= 0 && accessLogs[i].Format == output.Format && hasOperator(output, "%ACCESS_LOG_TYPE%"):
			continue // the parser distinguishes the two line types
		case i >= 0 || hasAttemptCount:
			output.Weight = min(output.Weight, proxyconf.WeightUnreliable)
		case output.Weight == 1 && (output.Format == defaultPreset || hasOperator(output, "X-REQUEST-ID") || hasOperator(output, "%STREAM_ID")):
			for _, accessLog := range accessLogs {
				accessLog.Weight = min(accessLog.Weight, 0.01)
			}
		}
		output.PerAttempt = true
		group.Outputs = append(group.Outputs, output)
	}
}

// findRepeatSetting returns a setting that logs a request before its end.
func findRepeatSetting(manager *Node) *Node {
	for _, options := range []*Node{manager.Get("access_log_options"), manager} {
		if flushOnNewRequest := options.Get("flush_access_log_on_new_request"); flushOnNewRequest.IsTrue() {
			return flushOnNewRequest
		}
		if interval := options.Get("access_log_flush_interval"); interval != nil {
			return interval
		}
	}
	return nil
}

// defaultPreset is the preset of Envoy's default format.
const defaultPreset = "envoy"

func (e *Config) listOutputs(entries *Node) (outputs []*proxyconf.LogOutput) {
	for _, entry := range entries.Items() {
		config := getTypedConfig(entry)
		output := &proxyconf.LogOutput{Pos: entry.Pos, Weight: 1}
		switch path, kind := config.Get("path").Text(), config.Type(); {
		case kind == "StdoutAccessLog":
			output.Target = "/dev/stdout"
		case kind == "StderrAccessLog":
			output.Target = "/dev/stderr"
		case path == "" || path == "/dev/null":
			continue
		case filepath.IsAbs(path):
			output.SetFile(filepath.Clean(path))
		default:
			directory, _ := filepath.Abs(filepath.Dir(entry.File)) // fails only with no working directory
			if output.SetFile(filepath.Join(directory, path)); !proxyconf.PathExists(output.Target) {
				output.AddWarning(1, "this path is relative to Envoy's working directory, which is assumed to be %s; if that is wrong, name the LOG", directory)
			}
		}
		e.setFormat(output, config)
		addFilterWarnings(output, entry.Get("filter"))
		outputs = append(outputs, output)
	}
	return outputs
}

func (e *Config) setFormat(output *proxyconf.LogOutput, config *Node) {
	format, source := config.Get("log_format"), config.Get("log_format", "text_format_source")
	if fields := cmp.Or(format.Get("json_format"), config.Get("typed_json_format"), config.Get("json_format")); fields != nil {
		output.Format = fields.encodeJSON()
		return
	}
	decoded, _ := base64.StdEncoding.DecodeString(source.Get("inline_bytes").Text()) // Envoy rejects bad base64
	text := cmp.Or(source.Get("inline_string").Text(), string(decoded), e.formatFiles[source.Get("filename")],
		format.Get("text_format").Text(), config.Get("format").Text())
	switch output.Format = strings.Trim(text, "\n"); {
	case text == "" && source != nil:
		output.AddWarning(proxyconf.WeightUnreliable, "this log's format is not in what was read, so it is detected from the log")
	case text == "":
		output.Format = defaultPreset
	case !strings.HasSuffix(text, "\n"):
		output.AddWarning(proxyconf.WeightUnreliable, `this format does not end in a newline, so Envoy writes all requests on one line; end it with \n, in double quotes`)
	case strings.Contains(output.Format, "\n"):
		output.AddWarning(proxyconf.WeightUnreliable, "this format spans lines, and a request must be on one")
	}
}

func addFilterWarnings(output *proxyconf.LogOutput, filter *Node) {
	if filter == nil {
		return
	}
	for n := range filter.Walk() {
		switch n.Key {
		case "status_code_filter", "duration_filter", "response_flag_filter", "grpc_status_filter", "runtime_filter", "traceable_filter", "extension_filter":
			output.AddWarning(proxyconf.WeightUnreliable, "%s samples requests or selects them by their outcome, so counts and ratios from this log are biased; write a log with no filter", n.Key)
		case "header_filter", "metadata_filter", "log_type_filter":
			output.AddWarning(proxyconf.WeightFiltered, "requests that %s excludes are not counted", n.Key)
		}
	}
}
