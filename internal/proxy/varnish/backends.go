package varnish

import (
	"maps"
	"slices"
	"strings"
)

// backendIndex relates the backends and the directors of one VCL.
type backendIndex struct {
	backends map[string]*Backend
	// directors maps a backend or a director to the directors that have it as a member.
	directors map[string][]string
	// selectableNames holds the default backend, and each backend or director that VCL assigns.
	selectableNames []string
	// assignments holds a statement that assigns each of them.
	assignments  map[string]*Statement
	isReferenced map[string]bool
}

func newBackendIndex(vcl *Config) backendIndex {
	index := backendIndex{
		backends: map[string]*Backend{}, directors: map[string][]string{},
		assignments: map[string]*Statement{}, isReferenced: map[string]bool{vcl.DefaultBackend: true},
	}
	for i, b := range vcl.Backends {
		index.backends[b.Name] = &vcl.Backends[i]
	}
	if index.backends[vcl.DefaultBackend] != nil {
		index.selectableNames = []string{vcl.DefaultBackend}
	}
	for s := range vcl.Statements() {
		for i := range s.Words {
			index.isReferenced[s.Words.Word(i)] = true
		}
		if director, ok := strings.CutSuffix(s.Words.Word(0), ".add_backend"); ok {
			member := getObjectName(s.Words.Word(2))
			index.directors[member] = append(index.directors[member], director)
		} else if assignsBackend(s) {
			index.assignments[getObjectName(s.Words.Word(3))] = s
		}
	}
	index.selectableNames = slices.AppendSeq(index.selectableNames, maps.Keys(index.assignments))
	slices.Sort(index.selectableNames)
	index.selectableNames = slices.Compact(index.selectableNames)
	return index
}

// getObjectName returns app for app.backend.
func getObjectName(identifier string) string {
	name, _, _ := strings.Cut(identifier, ".")
	return name
}

// listOwners returns name and the directors that contain it, directly or through other directors.
func (index backendIndex) listOwners(name string) []string {
	const maxOwners = 64
	owners := []string{name}
	for i := 0; i < len(owners); i++ {
		for _, director := range index.directors[owners[i]] {
			if len(owners) < maxOwners && !slices.Contains(owners, director) {
				owners = append(owners, director)
			}
		}
	}
	return owners
}

// compareBackends evaluates a == b. A director can resolve to any of its members.
func (index backendIndex) compareBackends(a, b string) value {
	switch {
	case index.backends[a] != nil && index.backends[b] != nil:
		return newBool(a == b)
	case slices.Contains(index.listOwners(a), b) || slices.Contains(index.listOwners(b), a):
		return value{}
	}
	return newBool(false)
}
