package diagnosis

import (
	"strings"
	"unicode"
)

const (
	wildcard = "*"
	// maxSegments bounds a template. The rest of a deeper path is one wildcard.
	maxSegments = 6
	// A segment is rare with fewer than minSegmentCount first attempts in the
	// sample, or among more than maxSiblings alternatives. It stays all the same
	// if it has minSegmentShare of its parent's failures, or of its successes.
	minSegmentCount = 4
	maxSiblings     = 12
	minSegmentShare = 0.2
	// maxWordLength is the longest segment that is not taken for an id or a token.
	maxWordLength = 31
)

// splitPath returns a path's segments, with the id-like ones replaced by the wildcard.
func splitPath(path string) []string {
	if !strings.HasPrefix(path, "/") {
		return nil
	}
	segments := strings.SplitN(path[1:], "/", maxSegments+1)
	for i, segment := range segments {
		isTruncated := i == len(segments)-1 && len(path) >= maxValueLength
		if i == maxSegments || isTruncated || isIDLike(segment, i == 0) {
			segments[i] = wildcard
		}
	}
	return segments
}

// isIDLike is true for numbers, UUIDs, hashes, tokens, addresses and encoded
// text, and false for words such as v2, oauth2 and app.min.js. A first segment
// may also be a qualified name, such as a gRPC service's.
func isIDLike(segment string, isFirst bool) bool {
	var digitCount, letterCount, upperCount, hexCount int
	for _, r := range segment {
		switch {
		case unicode.IsDigit(r):
			digitCount++
		case unicode.IsLetter(r):
			letterCount++
			if unicode.IsUpper(r) {
				upperCount++
			}
			if lower := r | ('a' - 'A'); lower >= 'a' && lower <= 'f' {
				hexCount++
			}
		case !strings.ContainsRune("-_.~:", r):
			return true
		}
	}
	maxLength := maxWordLength
	if isFirst && strings.Contains(segment, ".") {
		maxLength *= 2
	}
	return len(segment) > maxLength || digitCount > 2 || digitCount > 0 && (letterCount == 0 || len(segment) >= 6 && hexCount == letterCount) ||
		len(segment) >= 12 && 3*upperCount > letterCount && upperCount < letterCount
}

// segmentGroup holds the observations whose paths have one value at one depth.
type segmentGroup struct {
	indexes                          []int
	firstAttempts, failed, succeeded float64
}

func (g *segmentGroup) countObservation(o *observation) {
	if !o.isRetry {
		g.firstAttempts++
	}
	if o.failed {
		g.failed++
	} else {
		g.succeeded++
	}
}

// A templateLearner replaces the rare segments of paths.
type templateLearner struct {
	observations []observation
	segments     [][]string
	templates    []string
}

// assignTemplates sets the templates of the observations at indexes, whose segments before depth
// have the template prefix.
func (l *templateLearner) assignTemplates(indexes []int, depth int, prefix string) {
	groups := map[string]*segmentGroup{}
	var total segmentGroup
	for _, i := range indexes {
		if depth >= len(l.segments[i]) {
			l.templates[i] = prefix
			continue
		}
		g := groups[l.segments[i][depth]]
		if g == nil {
			g = &segmentGroup{}
			groups[l.segments[i][depth]] = g
		}
		g.indexes = append(g.indexes, i)
		g.countObservation(&l.observations[i])
		total.countObservation(&l.observations[i])
	}
	// A site has many first segments, and they are seldom names of things.
	hasManySiblings := len(groups) > maxSiblings && depth > 0
	var wildcardIndexes []int
	for segment, g := range groups {
		isHeavy := g.failed >= max(minSegmentCount, minSegmentShare*total.failed) || g.succeeded >= max(minSegmentCount, minSegmentShare*total.succeeded)
		if segment == wildcard || g.firstAttempts < minSegmentCount || hasManySiblings && !isHeavy {
			wildcardIndexes = append(wildcardIndexes, g.indexes...)
		} else {
			l.assignTemplates(g.indexes, depth+1, prefix+"/"+segment)
		}
	}
	if len(wildcardIndexes) > 0 {
		l.assignTemplates(wildcardIndexes, depth+1, prefix+"/"+wildcard)
	}
}

// learnTemplates returns each observation's endpoint, or "" for one without a path.
func learnTemplates(observations []observation) []string {
	l := templateLearner{observations, make([][]string, len(observations)), make([]string, len(observations))}
	indexes := make([]int, len(observations))
	for i := range observations {
		l.segments[i], indexes[i] = splitPath(observations[i].path), i
	}
	l.assignTemplates(indexes, 0, "")
	return l.templates
}

// formatTemplate joins segments, with a wildcard at wildcardIndex unless that is negative.
func formatTemplate(segments []string, wildcardIndex int) string {
	var template strings.Builder
	for i, segment := range segments {
		if i == wildcardIndex {
			segment = wildcard
		}
		template.WriteByte('/')
		template.WriteString(segment)
	}
	return template.String()
}
