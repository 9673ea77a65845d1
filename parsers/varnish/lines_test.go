package varnish_test

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"retry-exporter/parsers/varnish"
)

var presetField = regexp.MustCompile(`(\w+)=("?)%(\{[^}]*\})?[a-zA-Z]`)

// formatLine returns a line of the recommended format from semicolon-separated
// "key=value" pairs. A later pair overrides an earlier one, and other fields are
// unset.
func formatLine(pairs ...string) string {
	values := map[string]string{"start": "1800000000.000000", "t_start": "0.000000", "method": "GET", "host": "shop.example", "path": "/"}
	for pair := range strings.SplitSeq(strings.Join(pairs, ";"), ";") {
		key, value, _ := strings.Cut(pair, "=")
		values[key] = value
	}
	return presetField.ReplaceAllStringFunc(varnish.RetryFormat, func(field string) string {
		m := presetField.FindStringSubmatch(field)
		return m[1] + "=" + m[2] + cmp.Or(values[m[1]], "-")
	})
}

// formatFetchLine returns a backend line with a response from the origin.
func formatFetchLine(id, parent int, reason string, status int, overrides ...string) string {
	return formatLine(fmt.Sprintf("side=b;vxid=%d;parent=%d;reason=%s;status=%d;first_status=%[4]d", id, parent, reason, status),
		"backend=app1;conn=connect;t_fetch=0.001;t_connected=0.002;t_beresp=0.011;t_body=0.021", strings.Join(overrides, ";"))
}

// formatFailedFetchLine returns a backend line with a FetchError instead of a
// response.
func formatFailedFetchLine(id, parent int, reason, fetchError string, overrides ...string) string {
	connection := ""
	if strings.Contains(fetchError, ": ") || strings.Contains(fetchError, "no backend") {
		connection = "backend=;conn=;t_connected="
	}
	return formatFetchLine(id, parent, reason, 503, "t_body=;t_error=0.012;fetch_error="+fetchError, connection, strings.Join(overrides, ";"))
}

// formatClientLine returns the client line of a cache miss.
func formatClientLine(id, parent int, reason string, status int, overrides ...string) string {
	return formatLine(fmt.Sprintf("side=c;vxid=%d;parent=%d;reason=%s;status=%d", id, parent, reason, status),
		"link=fetch;handling=miss;t_resp=0.030", strings.Join(overrides, ";"))
}

const cacheHitFields = "link=;handling=hit;hit_ttl=5.0"

// formatLogGroup writes a transaction as varnishlog does, from records of "Tag text".
func formatLogGroup(id int, records ...string) string {
	text := fmt.Sprintf("*   << Request  >> %-10d\n", id)
	for _, record := range append(records, "End") {
		tag, rest, _ := strings.Cut(record, " ")
		text += fmt.Sprintf("-   %-14s %s\n", tag, rest)
	}
	return text
}

const (
	backendOpenNew    = "BackendOpen 18 app1 192.0.2.1 80 192.0.2.9 4000 connect"
	backendOpenReused = "BackendOpen 18 app1 192.0.2.1 80 192.0.2.9 4000 reuse"
)

// formatTimestamp returns a Timestamp record ms milliseconds after the epoch.
func formatTimestamp(label string, ms int) string {
	return fmt.Sprintf("Timestamp %s: 1800000000.%03d000 0.%03[2]d000 0.000000", label, ms)
}
