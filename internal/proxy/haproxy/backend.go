package haproxy

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"retry-exporter/internal/proxyconf"
	"retry-exporter/parsers"
)

const (
	defaultRetries  = 3
	keyDisableRetry = "http-request disable-l7-retry"
	keySetRetries   = "http-request set-retries"
	connectFailure  = "conn-failure"
)

var allRetryableErrors = []string{connectFailure, "empty-response", "junk-response", "response-timeout", "0rtt-rejected", "500", "502", "503", "504"}

// backend is the retry policy of a section that has servers.
type backend struct {
	*section
	servers []server
	// retryCount is the highest number of retries of one request.
	retryCount int
	retriesPos proxyconf.Pos
	// hasDynamicRetries is true if an expression sets the number of retries.
	hasDynamicRetries bool
	// conditions are the values of retry-on that can take effect.
	conditions []string
	// replayedMethods are the non-idempotent methods that are resent after delivery.
	replayedMethods []string
}

// server is a server or server-template line.
type server struct {
	proxyconf.Pos
	name                       string
	count                      int
	hasCap, hasCheck, isBackup bool
}

// listBackends returns the sections that have servers.
func (c *Config) listBackends() (backends []*backend) {
	routes := c.mapRoutes()
	for _, s := range c.proxies {
		if b := (&backend{section: s, servers: s.listServers()}); len(b.servers) > 0 {
			b.readRetryCount()
			b.readConditions(routes)
			backends = append(backends, b)
		}
	}
	return backends
}

func (s *section) listServers() (servers []server) {
	var defaults server
	for _, d := range s.listDirectives(keyServer) {
		current := defaults
		current.Pos, current.name, current.count = d.Pos, d.getArgument(1), 1
		options := d.words[1:]
		if d.words[0] != "default-server" {
			options = d.words[min(len(d.words), 3):]
		}
		for i, option := range options {
			switch option {
			case "maxconn":
				current.hasCap = i+1 < len(options) && options[i+1] != "0"
			case "check", "no-check", "track", "agent-check":
				current.hasCheck = option != "no-check"
			case "backup", "no-backup":
				current.isBackup = option == "backup"
			}
		}
		switch d.words[0] {
		case "default-server":
			defaults = current
			continue
		case "server-template":
			first, last, isRange := strings.Cut(d.getArgument(2), "-")
			if current.count = parseCount(first); isRange {
				current.count = parseCount(last) - current.count + 1
			}
		}
		servers = append(servers, current)
	}
	return servers
}

// parseCount returns 0 if text is not a count.
func parseCount(text string) int {
	count, _ := strconv.ParseUint(text, 10, 31)
	return int(count)
}

func (b *backend) readRetryCount() {
	b.retryCount, b.retriesPos = defaultRetries, b.findPos("retries", "retry-on")
	var directives []*directive
	if d := b.findDirective("retries"); d != nil {
		directives = append(directives, d)
	}
	for _, d := range append(directives, b.listDirectives(keySetRetries)...) {
		valueIndex := 1 + strings.Count(getKey(d.words), " ")
		count, err := strconv.ParseUint(d.getArgument(valueIndex), 10, 31)
		if err != nil {
			b.hasDynamicRetries = true
		} else if isConditional := len(d.words) > valueIndex+1; !isConditional || int(count) > b.retryCount {
			b.retryCount, b.retriesPos = int(count), d.Pos
		}
	}
}

func (b *backend) readConditions(routes routeTable) {
	b.conditions = []string{connectFailure}
	if d := b.findDirective("retry-on"); d != nil {
		b.conditions = slices.DeleteFunc(slices.Clone(d.words[1:]), func(condition string) bool { return condition == "none" })
		if slices.Contains(b.conditions, "all-retryable-errors") {
			b.conditions = append(b.conditions, allRetryableErrors...)
		}
	}
	isRetried := func(method string) bool { return !b.disablesRetry(method) && routes.mayRetry(b.name, method) }
	switch {
	case b.retryCount == 0 && !b.hasDynamicRetries:
		b.conditions = nil
	case !b.isHTTP() || !slices.ContainsFunc(testedMethods, isRetried):
		b.conditions = slices.DeleteFunc(b.conditions, isAfterDelivery)
	case slices.ContainsFunc(b.conditions, isAfterDelivery):
		b.replayedMethods = slices.DeleteFunc(parsers.NonIdempotentMethods(), func(method string) bool { return !isRetried(method) })
	}
}

// isAfterDelivery reports whether a retry-on condition resends a request that the origin may have processed.
func isAfterDelivery(condition string) bool {
	return condition != connectFailure && condition != "0rtt-rejected"
}

func (b *backend) retriesOnlyConnects() bool {
	return len(b.conditions) > 0 && !slices.ContainsFunc(b.conditions, func(condition string) bool { return condition != connectFailure })
}

// countAttempts returns the highest number of attempts of one request.
func (b *backend) countAttempts() int {
	if len(b.conditions) == 0 {
		return 1
	}
	return b.retryCount + 1
}

var durationPattern = regexp.MustCompile(`^(\d+)(us|ms|s|m|h|d)?$`)

// readTimeout returns 0 if the timeout is unlimited, and a negative value if it is not a literal.
func (s *section) readTimeout(name string) time.Duration {
	match := durationPattern.FindStringSubmatch(cmp.Or(s.findDirective("timeout "+name).getArgument(2), "0"))
	if match == nil {
		return -1
	}
	count, _ := strconv.ParseFloat(match[1], 64) // On overflow the result is +Inf, which is capped.
	return proxyconf.ConvertSeconds(count * cmp.Or(proxyconf.TimeUnits[cmp.Or(match[2], "ms")], time.Microsecond).Seconds())
}
