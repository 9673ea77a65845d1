package varnish

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"retry-exporter/internal/mitigate/driver"
)

// Other origins may use the same backends, so one origin is capped on clones of them. The last
// action of vcl_backend_fetch switches to a clone, and the first action after the fetch switches
// back, so that the operator's code and any retry see the original director.
const (
	selectSub = "retry_exporter_select"
	revertSub = "retry_exporter_revert"
	// backendHeader holds the name of the original director or backend during the fetch.
	backendHeader = "bereq.http.X-Retry-Exporter-Backend"
	cloneInfix    = "_retry_exporter_"
)

// clientHostHeader keeps a target's Host header, if the VCL replaces that.
const clientHostHeader = "bereq.http.X-Retry-Exporter-Host"

var cloneSuffixPattern = regexp.MustCompile(cloneInfix + `\d+$`)

// lazyConstructors create the directors whose backend() returns the director itself, and takes no argument.
var lazyConstructors = []string{"directors.round_robin", "directors.random", "directors.fallback"}

// textEdit replaces the bytes from offset to end.
type textEdit struct {
	offset, end int
	text        string
}

// copyBuilder builds a copy of a VCL. Subroutines of one name run in the order of their
// definitions, so those of prelude run before the operator's, and those of appendix after them.
type copyBuilder struct {
	*vclSource
	prelude, appendix strings.Builder
	// selection is the body of selectSub.
	selection strings.Builder
	edits     []textEdit
}

// buildCopy returns the text of a VCL that enforces controls.
func (s *vclSource) buildCopy(controls driver.Controls) string {
	b := &copyBuilder{vclSource: s}
	b.prelude.WriteString("\nimport std;\n")
	globalLimit, _ := controls.Filter(driver.Control.IsGlobal).FindLowest(driver.KindCap)
	if globalLimit > 0 {
		b.capDeclaredBackends(globalLimit)
	}
	if s.setsFetchHost() {
		fmt.Fprintf(&b.prelude, "sub vcl_backend_fetch { if (bereq.retries == 0) { unset %s; } }\n", clientHostHeader)
	}
	for _, c := range controls {
		b.addFetchControl(c)
	}
	b.addBackendSelection(controls, globalLimit)
	if b.selection.Len() > 0 {
		fmt.Fprintf(&b.appendix, "sub %s {\n%s\n}\nsub vcl_backend_fetch { call %[1]s; }\n", selectSub, &b.selection)
		b.callBeforeFetch("vcl_backend_fetch", map[string]bool{})
	}
	versionEnd := s.tokens[2].End // After "vcl 4.1;".
	b.edits = append(b.edits, textEdit{versionEnd, versionEnd, b.prelude.String()}, textEdit{len(s.text), len(s.text), b.appendix.String()})
	slices.SortStableFunc(b.edits, func(a, b textEdit) int { return cmp.Compare(a.offset, b.offset) })
	var text strings.Builder
	copiedLength := 0
	for _, edit := range b.edits {
		text.WriteString(s.text[copiedLength:edit.offset] + edit.text)
		copiedLength = edit.end
	}
	return text.String()
}

func (b *copyBuilder) needsClientHost(target driver.Target) bool {
	return !target.IsGlobal() && !b.isPoolTarget(target) && b.setsFetchHost()
}

// buildFetchCondition returns a VCL expression that is true for the fetches of target.
func (b *copyBuilder) buildFetchCondition(target driver.Target) string {
	condition := b.buildCondition(target, "bereq.http.host", "bereq.backend")
	if b.needsClientHost(target) {
		return fmt.Sprintf("(%s || %s)", condition, b.buildCondition(target, clientHostHeader, ""))
	}
	return condition
}

func (b *copyBuilder) addFetchControl(c driver.Control) {
	isTarget := b.buildFetchCondition(c.Target)
	if b.needsClientHost(c.Target) {
		fmt.Fprintf(&b.prelude, "sub vcl_backend_fetch { if (!%s && %s) { set %[1]s = bereq.http.host; } }\n", clientHostHeader, isTarget)
	}
	switch {
	case c.Kind == driver.KindStale:
		fmt.Fprintf(&b.prelude, "sub vcl_hash { if (%s) { set req.grace = 1y; } }\n", b.buildCondition(c.Target, "req.http.host", "req.backend_hint"))
		fmt.Fprintf(&b.selection, "if (bereq.is_bgfetch && %s) { return (abandon); }\n", isTarget)
	case c.Kind == driver.KindRetries && c.Value == 0:
		fmt.Fprintf(&b.prelude, "sub vcl_backend_fetch { if (bereq.retries > 0 && %s) { return (abandon); } }\n", isTarget)
	case c.Kind == driver.KindRetries:
		fmt.Fprintf(&b.prelude, "sub vcl_backend_fetch { if (bereq.retries > 0 && %s && (bereq.retries > 1 || std.random(0, 100) >= %d)) "+
			"{ std.log(\"retry_budget:denied\"); return (abandon); } }\n", isTarget, c.Value)
	}
}

// readMaxConnections returns the limit of backend, or 0 if it has none.
func readMaxConnections(backend Backend) int {
	limit, _ := strconv.Atoi(backend.Fields["max_connections"].Word(0))
	return limit
}

func isLimitLower(limit, current int) bool { return limit > 0 && (current == 0 || limit < current) }

func (b *copyBuilder) capDeclaredBackends(limit int) {
	for _, backend := range b.Backends {
		if value := backend.Fields["max_connections"]; len(value) > 0 && isLimitLower(limit, readMaxConnections(backend)) {
			b.edits = append(b.edits, textEdit{value[0].Offset, value[0].End, strconv.Itoa(limit)})
		}
	}
	for i, token := range b.tokens {
		if token.Is("backend") && b.tokens.Word(i+2) == "{" && slices.ContainsFunc(b.Backends, func(backend Backend) bool {
			return backend.Name == b.tokens.Word(i+1) && backend.Fields["max_connections"] == nil
		}) {
			b.edits = append(b.edits, textEdit{b.tokens[i+2].End, b.tokens[i+2].End, fmt.Sprintf(" .max_connections = %d;", limit)})
		}
	}
}

// addBackendSelection adds the code for the caps on single origins, and for the hosts that are taken out.
func (b *copyBuilder) addBackendSelection(controls driver.Controls, globalLimit int) {
	controlsByOrigin := map[string]driver.Controls{}
	for _, c := range controls {
		if c.Kind == driver.KindHostOut || c.Kind == driver.KindCap && !c.IsGlobal() && isLimitLower(c.Value, globalLimit) {
			controlsByOrigin[strings.ToLower(c.Origin)] = append(controlsByOrigin[strings.ToLower(c.Origin)], c)
		}
	}
	if len(controlsByOrigin) == 0 {
		return
	}
	var selections []string
	for i, origin := range slices.Sorted(maps.Keys(controlsByOrigin)) {
		selections = append(selections, b.buildSelection(controlsByOrigin[origin], cloneInfix+strconv.Itoa(i)))
	}
	b.selection.WriteString(strings.Join(selections, " else "))

	var reversions strings.Builder
	for _, backend := range b.Backends {
		fmt.Fprintf(&reversions, "if (%s == %q) { set bereq.backend = %[2]s; }\n", backendHeader, backend.Name)
	}
	for _, name := range b.listLazyDirectors() {
		fmt.Fprintf(&reversions, "if (%s == %q) { set bereq.backend = %[2]s.backend(); }\n", backendHeader, name)
	}
	fmt.Fprintf(&b.appendix, "sub %s { if (%s) {\n%sunset %[2]s;\n} }\n", revertSub, backendHeader, &reversions)
	fmt.Fprintf(&b.prelude, "sub vcl_backend_response { call %s; }\nsub vcl_backend_error { call %[1]s; }\n", revertSub)
	// A client must not select a backend through the header.
	fmt.Fprintf(&b.prelude, "sub vcl_backend_fetch { unset %s; }\n", backendHeader)
}

func (s *vclSource) listLazyDirectors() (names []string) {
	for _, director := range s.directors {
		if slices.Contains(lazyConstructors, director.constructor) {
			names = append(names, director.name)
		}
	}
	return names
}

// buildSelection returns the if statement that selects the backend under the controls of one origin.
func (b *copyBuilder) buildSelection(controls driver.Controls, cloneSuffix string) string {
	var code strings.Builder
	fmt.Fprintf(&code, "if (%s && std.healthy(bereq.backend)) {\nset %s = bereq.backend;\nset bereq.backend = bereq.backend.resolve();\n",
		b.buildFetchCondition(controls[0].Target), backendHeader)
	var hosts []string
	for _, host := range controls.ListHosts() {
		hosts = append(hosts, cloneSuffixPattern.ReplaceAllString(host, ""))
	}
	for _, host := range hosts {
		// Each sibling gets an equal share. The second pass covers those that are sick.
		siblings := slices.DeleteFunc(b.listSiblings(host), func(name string) bool { return slices.Contains(hosts, name) })
		for i, sibling := range slices.Concat(siblings, siblings) {
			fmt.Fprintf(&code, "if (bereq.backend == %s && std.healthy(%s) && std.random(0, %d) <= 1) { set bereq.backend = %[2]s; }\n", host, sibling, max(len(siblings)-i, 1))
		}
	}
	limit, _ := controls.FindLowest(driver.KindCap)
	for _, backend := range b.Backends {
		if isLimitLower(limit, readMaxConnections(backend)) {
			b.declareClone(backend, backend.Name+cloneSuffix, limit)
			fmt.Fprintf(&code, "if (bereq.backend == %s) { set bereq.backend = %[1]s%s; }\n", backend.Name, cloneSuffix)
		}
	}
	return code.String() + "}"
}

func (b *copyBuilder) declareClone(backend Backend, name string, limit int) {
	fmt.Fprintf(&b.appendix, "backend %s { .max_connections = %d;", name, limit)
	for _, field := range slices.Sorted(maps.Keys(backend.Fields)) {
		if value := backend.Fields[field]; field != "probe" && field != "max_connections" && len(value) > 0 {
			fmt.Fprintf(&b.appendix, " .%s = %s;", field, b.text[value[0].Offset:value[len(value)-1].End])
		}
	}
	b.appendix.WriteString(" }\n")
}

// callBeforeFetch calls selectSub before each return (fetch) of the subroutine name and of those that it calls.
func (b *copyBuilder) callBeforeFetch(name string, isVisited map[string]bool) {
	if isVisited[name] || b.Subs[name] == nil {
		return
	}
	isVisited[name] = true
	for pending := slices.Clone(b.Subs[name].Body); len(pending) > 0; {
		statement := pending[0]
		pending = append(append(pending[1:], statement.Body...), statement.Else...)
		switch words := statement.Words; {
		case words.Word(0) == "call":
			b.callBeforeFetch(words.Word(1), isVisited)
		case words.Word(0) == "return" && words.Word(2) == "fetch":
			b.edits = append(b.edits, textEdit{words[0].Offset, words[0].Offset, "call " + selectSub + "; "})
		}
	}
}
