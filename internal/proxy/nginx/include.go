package nginx

import (
	"path/filepath"
	"slices"
	"strings"

	"retry-exporter/internal/proxyconf"
)

// treeBuilder builds the directive tree, and expands each include.
type treeBuilder struct {
	*proxyconf.Loader
	// directory is the base of relative includes.
	directory string
	// directivesByFile caches each parsed file, since thousands of servers may include it.
	directivesByFile map[string][]*Directive
}

// getMainDirectory returns the directory of nginx.conf. file is nginx.conf or a site's file.
func getMainDirectory(file string) string {
	directory := filepath.Dir(file)
	if slices.Contains([]string{"conf.d", "http.d", "sites-available", "sites-enabled"}, filepath.Base(directory)) && filepath.Base(file) != "nginx.conf" {
		return filepath.Dir(directory)
	}
	return directory
}

func (b treeBuilder) parseFile(file, text string) (err error) {
	b.directivesByFile[file], err = parseDirectives(b.Loader, file, text)
	return err
}

// copyDirectives copies parsed directives into the tree.
func (b treeBuilder) copyDirectives(parent *Directive, directives []*Directive, depth int) error {
	for _, parsed := range directives {
		if depth > proxyconf.MaxDepth {
			return parsed.Errorf("blocks are %w", proxyconf.ErrTooDeep)
		}
		d := &Directive{Pos: parsed.Pos, Name: parsed.Name, Args: parsed.Args, Parent: parent, TerminatorOffset: parsed.TerminatorOffset}
		err := b.CountValues(d.Pos, d.computeSize())
		if err == nil && d.Name == "include" && len(d.Args) == 1 {
			err = b.expandInclude(d, depth)
		} else if err == nil {
			parent.addChild(d)
			err = b.copyDirectives(d, parsed.Children, depth+1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// computeSize returns the count of one copy toward MaxValues: 1, plus 1 for each BytesPerValue bytes.
func (d *Directive) computeSize() int {
	byteCount := len(d.Name)
	for _, arg := range d.Args {
		byteCount += len(arg) + 1
	}
	return 1 + byteCount/proxyconf.BytesPerValue
}

// standardIncludes are installed by nginx or certbot, and have no log or retry settings.
var standardIncludes = []string{
	"mime.types", "fastcgi.conf", "fastcgi_params", "fastcgi-php.conf", "proxy_params", "scgi_params", "uwsgi_params",
	"koi-utf", "koi-win", "win-utf", "snakeoil.conf", "options-ssl-nginx.conf",
}

func (b treeBuilder) expandInclude(include *Directive, depth int) error {
	pattern := proxyconf.ResolvePath(b.directory, include.Arg(0))
	if slices.Contains(standardIncludes, filepath.Base(pattern)) && !b.HasBundle() && b.directivesByFile[pattern] == nil && !proxyconf.PathExists(pattern) {
		return nil
	}
	paths := b.ExpandGlob(pattern)
	if len(paths) == 0 && !b.HasBundle() && include.Parent.Name == "http" {
		b.checkUnmatchedGlob(include.Pos, pattern)
	}
	for _, path := range paths {
		err := b.EnterInclude(include.Pos, path, func() error {
			if _, parsed := b.directivesByFile[path]; !parsed {
				if err := b.ReadInclude(include.Pos, path, func(text string) error { return b.parseFile(path, text) }); err != nil {
					return err
				}
			}
			return b.copyDirectives(include.Parent, b.directivesByFile[path], depth)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// checkUnmatchedGlob diagnoses a pattern that matches no file. nginx accepts one, but it can
// indicate a config that was copied without its site files.
func (b treeBuilder) checkUnmatchedGlob(pos proxyconf.Pos, pattern string) {
	directory := filepath.Dir(proxyconf.GetLiteralPrefix(pattern) + "x")
	localPattern := filepath.Join(b.directory, filepath.Base(directory), strings.TrimPrefix(pattern, directory))
	if len(b.ExpandGlob(localPattern)) > 0 {
		b.AddUnread(pos, "%s matches nothing on this host, and %s is not read instead", pattern, localPattern)
	} else if !proxyconf.PathExists(directory) {
		b.AddUnread(pos, "cannot read %s: directory %s does not exist", pattern, directory)
	}
}
