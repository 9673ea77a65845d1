package varnish

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"retry-exporter/internal/proxyconf"
)

// vclSource is a loaded VCL as one text, with its includes expanded.
type vclSource struct {
	*Config
	name, text string
	tokens     Expr
	directors  []declaredDirector
}

// declaredDirector is an object of vcl_init that has backends.
type declaredDirector struct {
	name string
	// constructor is, for example, directors.round_robin.
	constructor string
	// members are the names of backends and of other directors.
	members []string
}

// listedFile is one source file in the output of vcl.show -v.
type listedFile struct{ path, text string }

var listingHeaderPattern = regexp.MustCompile(`^\s*// VCL\.SHOW \d+ (\d+) (.*)\n`)

// splitListing returns the files of listing in the order of their includes, without the built-in VCL.
func splitListing(listing string) (files []listedFile, err error) {
	errIncomplete, hasBuiltin := errors.New("the output of vcl.show -v is incomplete"), false
	for strings.TrimSpace(listing) != "" || !hasBuiltin {
		header := listingHeaderPattern.FindStringSubmatch(listing)
		if header == nil {
			return nil, errIncomplete
		}
		length, _ := strconv.Atoi(header[1]) // Digits only.
		if listing = listing[len(header[0]):]; length > len(listing) {
			return nil, errIncomplete
		}
		if path := header[2]; strings.EqualFold(strings.Trim(path, "<>"), "builtin") {
			hasBuiltin = true
		} else {
			files = append(files, listedFile{path, listing[:length]})
		}
		listing = listing[length:]
	}
	return files, nil
}

// parseListing parses the output of vcl.show -v for the VCL name.
func parseListing(name, listing string) (*vclSource, error) {
	files, err := splitListing(listing)
	if err != nil {
		return nil, err
	}
	var text strings.Builder
	if files, err = expandListedFile(&text, proxyconf.NewLoader(name), files, 0); err != nil {
		return nil, err
	} else if len(files) > 0 {
		return nil, fmt.Errorf("found no include of %s in the VCL %q", files[0].path, name)
	}
	s := &vclSource{name: name, text: text.String()}
	if s.Config, err = Parse(proxyconf.NewLoader(name), s.text); err != nil {
		return nil, err
	}
	loader := proxyconf.NewLoader(name)
	loader.AddSource(name, s.text)
	if s.tokens, err = tokenizeVCL(loader, name, s.text); err != nil {
		return nil, err
	}
	if s.tokens.Word(0) != "vcl" || s.tokens.Word(2) != ";" {
		return nil, fmt.Errorf("the VCL %q does not start with its version", name)
	}
	s.findDirectors()
	return s, nil
}

// expandListedFile writes files[0] with each include replaced by the following files, and returns the unused ones.
func expandListedFile(output *strings.Builder, loader *proxyconf.Loader, files []listedFile, depth int) ([]listedFile, error) {
	if len(files) == 0 || depth > proxyconf.MaxDepth {
		return nil, fmt.Errorf("cannot match the includes of the VCL %q to the output of vcl.show -v", loader.Path)
	}
	file, files := files[0], files[1:]
	loader.AddSource(file.path, file.text)
	tokens, err := tokenizeVCL(loader, file.path, file.text)
	copiedLength := 0
	for i := 0; i < len(tokens) && err == nil; i++ {
		nameIndex, isGlob := i+1, Expr(tokens).Word(i+1) == "+"
		if Expr(tokens).Word(i+2) == "glob" {
			nameIndex += 2
		}
		if !tokens[i].Is("include") || Expr(tokens).Word(nameIndex+1) != ";" || !tokens[nameIndex].IsString {
			continue
		}
		output.WriteString(file.text[copiedLength:tokens[i].Offset])
		copiedLength = tokens[nameIndex+1].End
		if !isGlob {
			files, err = expandListedFile(output, loader, files, depth+1)
		}
		// Varnish includes the matches of a glob in sorted order, each once.
		pattern, previousPath := proxyconf.ResolvePath(filepath.Dir(file.path), tokens[nameIndex].Text), ""
		for isGlob && err == nil && len(files) > 0 && files[0].path > previousPath {
			if matches, _ := filepath.Match(pattern, filepath.Clean(files[0].path)); !matches {
				break
			}
			previousPath = files[0].path
			files, err = expandListedFile(output, loader, files, depth+1)
		}
	}
	output.WriteString(file.text[copiedLength:] + "\n")
	return files, err
}

func (s *vclSource) findDirectors() {
	for statement := range s.Statements() {
		words := statement.Words
		if words.Word(0) == "new" {
			s.directors = append(s.directors, declaredDirector{name: words.Word(1), constructor: words.Word(3)})
		} else if name, found := strings.CutSuffix(words.Word(0), ".add_backend"); found && s.findDirector(name) != nil {
			memberIndex := 2
			if words.Word(3) == "=" { // A named argument.
				memberIndex = 4
			}
			director := s.findDirector(name)
			director.members = append(director.members, strings.TrimSuffix(words.Word(memberIndex), ".backend"))
		}
	}
	s.directors = slices.DeleteFunc(s.directors, func(d declaredDirector) bool { return d.members == nil })
}

func (s *vclSource) findDirector(name string) *declaredDirector {
	if i := slices.IndexFunc(s.directors, func(d declaredDirector) bool { return d.name == name }); i >= 0 {
		return &s.directors[i]
	}
	return nil
}

// listMembers returns the declared backends to which the director or backend name can resolve.
func (s *vclSource) listMembers(name string) (backends []string) {
	for pending, isVisited := []string{name}, map[string]bool{}; len(pending) > 0; pending = pending[1:] {
		if name := pending[0]; isVisited[name] {
			continue
		} else if director := s.findDirector(name); director != nil {
			pending = append(pending, director.members...)
		} else if slices.ContainsFunc(s.Backends, func(b Backend) bool { return b.Name == name }) {
			backends = append(backends, name)
		}
		isVisited[pending[0]] = true
	}
	return backends
}

// listSiblings returns the other backends that are in every director which has the backend host.
func (s *vclSource) listSiblings(host string) (siblings []string) {
	host, isFirst := cloneSuffixPattern.ReplaceAllString(host, ""), true
	for _, director := range s.directors {
		if members := s.listMembers(director.name); slices.Contains(members, host) {
			if isFirst {
				siblings, isFirst = slices.Clone(members), false
			}
			siblings = slices.DeleteFunc(siblings, func(name string) bool { return name == host || !slices.Contains(members, name) })
		}
	}
	return siblings
}

func (s *vclSource) hasStatement(matches func(words Expr) bool) bool {
	return slices.ContainsFunc(slices.Collect(s.Statements()), func(statement *Statement) bool { return matches(statement.Words) })
}

func (s *vclSource) setsFetchHost() bool {
	return s.hasStatement(func(words Expr) bool {
		return words.Word(0) == "set" && strings.EqualFold(words.Word(1), "bereq.http.host")
	})
}
