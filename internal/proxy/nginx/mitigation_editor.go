package nginx

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"retry-exporter/internal/mitigate/driver"
)

// samplerVariable is the variable by which deploy/nginx/nginx.conf allows a retry.
const samplerVariable = "$retry_sampled"

// configEditor computes the insertions that enforce a set of controls.
type configEditor struct {
	*editableConfig
	// controlsByBlock holds the controls of each location and each upstream.
	controlsByBlock map[*Directive]driver.Controls
	insertions      []insertion
	isInserted      map[insertedText]bool
	// hasAddedSetting holds the directive names that were added to each location.
	hasAddedSetting map[addedSetting]bool
}

type insertedText struct {
	filePosition
	text string
}

// insertion is text that is added to the arguments or to the block of directive.
type insertion struct {
	insertedText
	directive *Directive
}

type addedSetting struct {
	location *Directive
	name     string
}

func newConfigEditor(config *editableConfig) *configEditor {
	return &configEditor{
		editableConfig: config, controlsByBlock: map[*Directive]driver.Controls{},
		isInserted: map[insertedText]bool{}, hasAddedSetting: map[addedSetting]bool{},
	}
}

// addControl assigns control to the blocks that serve only its target, and returns notes on the rest.
func (e *configEditor) addControl(control driver.Control) (notes []string, err error) {
	selection := e.selectOrigin(control.Target)
	var blocks []*Directive
	if control.Kind == driver.KindCap || control.Kind == driver.KindHostOut {
		blocks, notes, err = selection.listUpstreamsFor(control)
	} else {
		blocks, notes, err = e.listLocationsFor(control, selection)
	}
	for _, block := range blocks {
		e.controlsByBlock[block] = append(e.controlsByBlock[block], control)
	}
	return notes, err
}

func (s originSelection) listUpstreamsFor(control driver.Control) (upstreams []*Directive, notes []string, err error) {
	for _, upstream := range s.sharedUpstreams {
		notes = append(notes, fmt.Sprintf("the servers of the upstream at %s serve other origins too, so changing them needs --all-origins", upstream.Pos))
	}
	switch {
	case s.upstreams == nil && notes != nil:
		return nil, nil, driver.UnsupportedError(notes[0])
	case s.upstreams == nil:
		return nil, nil, driver.Unsupportedf("found no upstream block with server directives for %s", control.Target)
	case control.Kind == driver.KindHostOut && !slices.ContainsFunc(s.upstreams, func(upstream *Directive) bool {
		return slices.ContainsFunc(upstream.FindChildren("server"), func(server *Directive) bool { return isServerOfHost(server, control.Host) })
	}):
		return nil, nil, driver.Unsupportedf("no server directive of %s stands for only the host %q", control.Target, control.Host)
	}
	return s.upstreams, notes, nil
}

func (e *configEditor) listLocationsFor(control driver.Control, selection originSelection) (locations []*Directive, notes []string, err error) {
	for _, s := range selection.sharedScopes {
		notes = append(notes, fmt.Sprintf("the location at %s serves other origins too, so changing it needs --all-origins", s.location.Pos))
	}
	hasCache, hasRetryPage := false, false
	for _, s := range selection.scopes {
		locations, hasCache = append(locations, s.location), hasCache || s.hasCache()
		hasRetryPage = hasRetryPage || slices.ContainsFunc(e.listErrorPages(s.location), func(page errorPage) bool {
			return isNamedLocation(page.Location) && page.Location.FindPass() != nil
		})
	}
	_, hasSampler := e.findSamplerPercent()
	switch {
	case locations == nil && notes != nil:
		return nil, nil, driver.UnsupportedError(notes[0])
	case locations == nil:
		return nil, nil, driver.Unsupportedf("found no location that passes requests to %s", control.Target)
	case control.Kind == driver.KindStale && !hasCache:
		return nil, nil, driver.Unsupportedf("nginx has no cache for %s, so it has nothing stale to serve", control.Target)
	case control.Kind == driver.KindRetries && control.Value > 0 && (!hasSampler || !hasRetryPage):
		return nil, nil, driver.Unsupportedf("nginx retries all failures or none, unless it retries through %s as the safe config does", samplerVariable)
	case control.Kind == driver.KindRetries && hasRetryPage && !hasSampler:
		notes = append(notes, "a retry that an error_page makes through a named location continues")
	}
	return locations, slices.Compact(notes), nil
}

func (s passingScope) hasCache() bool {
	cache := s.location.FindSetting(s.pass.GetModulePrefix() + "cache")
	return cache != nil && cache.Arg(0) != "off"
}

// findSamplerPercent returns the share of requests for which samplerVariable is 1.
func (e *configEditor) findSamplerPercent() (percent float64, found bool) {
	definitions := e.variableDefinitions[samplerVariable]
	i := slices.IndexFunc(definitions, func(d *Directive) bool { return d.Name == "split_clients" })
	if i < 0 {
		return 0, false
	}
	remaining := 100.0
	for _, entry := range definitions[i].Children {
		share, err := strconv.ParseFloat(strings.TrimSuffix(entry.Name, "%"), 64)
		if err != nil { // The entry is *.
			share = remaining
		}
		if remaining -= share; entry.Arg(0) == "1" {
			percent += share
		}
	}
	return percent, true
}

// buildInsertions converts the assigned controls to insertions.
func (e *configEditor) buildInsertions() error {
	for _, upstream := range e.listUpstreams() {
		if err := e.editUpstream(upstream, e.controlsByBlock[upstream]); err != nil {
			return err
		}
	}
	for _, s := range e.passingScopes {
		if percent, found := e.controlsByBlock[s.location].FindLowest(driver.KindRetries); found {
			e.limitRetries(s, percent)
		}
		if _, found := e.controlsByBlock[s.location].FindLowest(driver.KindStale); found && s.hasCache() {
			e.serveStale(s)
		}
	}
	for _, s := range e.passingScopes {
		e.keepInheritedSetting(s, "next_upstream", "error", "timeout")
		e.keepInheritedSetting(s, "cache_use_stale", "off")
	}
	return nil
}

func (e *configEditor) editUpstream(upstream *Directive, controls driver.Controls) error {
	limit, isCapped := controls.FindLowest(driver.KindCap)
	hosts, liveCount := controls.ListHosts(), 0
	for _, server := range upstream.FindChildren("server") {
		if current := readMaxConns(server); isCapped && (current == 0 || current > limit) {
			e.appendArgument(server, fmt.Sprintf("max_conns=%d", limit))
		}
		switch {
		case server.HasArg("down"):
		case slices.ContainsFunc(hosts, func(host string) bool { return isServerOfHost(server, host) }):
			e.appendArgument(server, "down")
		default:
			liveCount++
		}
	}
	if hosts != nil && liveCount == 0 {
		return driver.Unsupportedf("the upstream at %s would have no server left", upstream.Pos)
	}
	if isCapped && upstream.FindChild("zone") == nil { // Without a zone, each worker would have a cap of its own.
		e.prependDirective(upstream, fmt.Sprintf("zone retry_exporter_%08x 1m;", uint32(xxhash.Sum64String(upstream.Arg(0)))))
	}
	return nil
}

// readMaxConns returns the last max_conns of server, which is the one that nginx uses, or 0 for no limit.
func readMaxConns(server *Directive) (limit int) {
	for _, arg := range server.Args {
		if value, found := strings.CutPrefix(arg, "max_conns="); found {
			limit, _ = strconv.Atoi(value) // nginx has accepted the value.
		}
	}
	return limit
}

func (e *configEditor) limitRetries(s passingScope, percent int) {
	if name := s.pass.GetModulePrefix() + "next_upstream"; !slices.Contains(listInheritedArgs(s.location, name), "off") {
		e.addSetting(s.location, name, "off")
	}
	if current, found := e.findSamplerPercent(); !found || current <= float64(percent) {
		return
	}
	value := "0"
	if percent > 0 {
		value = fmt.Sprintf("$retry_exporter_%d", percent)
		e.prependDirective(e.HTTP, fmt.Sprintf("split_clients $request_id %s { %d%% 1; * 0; }", value, percent))
	}
	e.prependDirective(s.location, fmt.Sprintf("set %s %s;", samplerVariable, value))
}

func (e *configEditor) serveStale(s passingScope) {
	name := s.pass.GetModulePrefix() + "cache_use_stale"
	current, missing := listInheritedArgs(s.location, name), []string{"error", "timeout", "updating", "http_500", "http_503"}
	if s.pass.Name == "proxy_pass" {
		missing = append(missing, "http_502", "http_504")
	}
	missing = slices.DeleteFunc(missing, func(value string) bool { return slices.Contains(current, value) })
	switch {
	case len(missing) == 0 || slices.Contains(current, "off"):
	case s.location.FindChild(name) != nil:
		e.addSetting(s.location, name, missing...)
	default:
		e.addSetting(s.location, name, append(current, missing...)...)
	}
}

// keepInheritedSetting repeats the original value of a setting in a nested location that would
// inherit the one added for another origin.
func (e *configEditor) keepInheritedSetting(s passingScope, setting string, defaultArgs ...string) {
	name := s.pass.GetModulePrefix() + setting
	for block := s.location; block != nil; block = block.Parent {
		if isAdded := e.hasAddedSetting[addedSetting{block, name}]; isAdded && block != s.location {
			if args := listInheritedArgs(s.location, name); args != nil {
				defaultArgs = args
			}
			e.addSetting(s.location, name, defaultArgs...)
			return
		} else if isAdded || block.FindChild(name) != nil {
			return
		}
	}
}

func listInheritedArgs(block *Directive, name string) (args []string) {
	for _, d := range block.FindInherited(name) {
		for _, arg := range d.Args {
			args = append(args, strings.ToLower(arg))
		}
	}
	return args
}

// addSetting adds a bit-mask directive. nginx merges it with any of that name in the same block,
// where off overrides the other values, so a shared include file needs no edit.
func (e *configEditor) addSetting(location *Directive, name string, args ...string) {
	e.hasAddedSetting[addedSetting{location, name}] = true
	e.prependDirective(location, name+" "+strings.Join(args, " ")+";")
}

func (e *configEditor) appendArgument(d *Directive, argument string) { e.addInsertion(d, 0, argument) }

func (e *configEditor) prependDirective(block *Directive, directive string) {
	e.addInsertion(block, len("{"), directive)
}

func (e *configEditor) addInsertion(d *Directive, offsetFromTerminator int, text string) {
	inserted := insertedText{e.getPosition(d), text}
	if inserted.offset += offsetFromTerminator; !e.isInserted[inserted] {
		e.isInserted[inserted], e.insertions = true, append(e.insertions, insertion{inserted, d})
	}
}

func (e *configEditor) describeInsertions() (lines []string) {
	for _, in := range slices.SortedStableFunc(slices.Values(e.insertions), func(a, b insertion) int {
		return cmp.Or(cmp.Compare(a.path, b.path), cmp.Compare(a.offset, b.offset))
	}) {
		lines = append(lines, fmt.Sprintf("  %s: %s: %s", in.directive.Pos, strings.Join(append([]string{in.directive.Name}, in.directive.Args...), " "), in.text))
	}
	return lines
}

// renderFiles returns the text of each edited file.
func (e *configEditor) renderFiles() map[string]string {
	textsByPath := map[string]map[int]string{}
	for _, in := range e.insertions {
		if textsByPath[in.path] == nil {
			textsByPath[in.path] = map[int]string{}
		}
		textsByPath[in.path][in.offset] += " " + in.text
	}
	editedByPath := map[string]string{}
	for path, textByOffset := range textsByPath {
		editedByPath[path] = insertTexts(e.originalByPath[path], textByOffset)
	}
	return editedByPath
}
