package fields

import (
	"errors"
	"fmt"
	"slices"

	"retry-exporter/parsers/format"
)

const (
	// minDistinctiveFieldCount is the number of positional fields from which a line is unlikely
	// to match a layout at the wrong offset.
	minDistinctiveFieldCount = 6
	// maxAppendedFieldCount is less than the field count of any whole line in a preset.
	maxAppendedFieldCount = 6
)

var (
	// ErrOtherLayout is the error for a line that does not resemble the layout.
	ErrOtherLayout = errors.New("the line's fields do not match the format")

	errDuplicateKey = errors.New("the line has a key twice")
	errNewKey       = errors.New("the line has a known key that the format lacks")
)

// Layout is the fields of a format, in the order in which its matcher expects them. It is safe
// for concurrent use.
type Layout struct {
	Style Style
	// Keys holds the key of each field, or "" for a positional one.
	Keys []string

	skeleton []byte
	slots    []slot
	// indexByKey has each key as written and normalized.
	indexByKey        map[string]int
	positionalIndexes []int
	readCount         int
}

type slot struct {
	Field
	// missingError is nil if the format does not read the field.
	missingError error
}

// NewLayout returns the layout of a [format.Template.Skeleton], or nil if it has none.
func NewLayout(skeleton string) *Layout {
	var s Splitter
	l := &Layout{skeleton: []byte(skeleton), indexByKey: map[string]int{}}
	if !s.Split(l.skeleton) || len(s.Fields) == 0 {
		return nil
	}
	l.Style = s.Style
	for i, f := range s.Fields {
		l.Keys, l.slots = append(l.Keys, string(f.Key)), append(l.slots, slot{Field: f})
		if len(f.Key) == 0 {
			l.positionalIndexes = append(l.positionalIndexes, i)
		} else {
			l.indexByKey[string(AppendNormalizedKey(nil, f.Key))] = i
		}
		if !format.IsUnset(f.GetValue(l.skeleton)) {
			l.slots[i].missingError = fmt.Errorf("key %q is missing", f.Key)
			l.readCount++
		}
	}
	for i, key := range l.Keys {
		l.indexByKey[key] = i
	}
	return l
}

// IsDistinctive reports whether a part of some other line is unlikely to match the layout.
func (l *Layout) IsDistinctive() bool {
	return len(l.Keys)-len(l.positionalIndexes) > 1 || len(l.positionalIndexes) >= minDistinctiveFieldCount
}

// MatchesEnclosures reports whether fields, one for each of the layout's, are positional and
// have the layout's quotes and brackets.
func (l *Layout) MatchesEnclosures(fields []Field) bool {
	return slices.EqualFunc(fields, l.slots, func(f Field, s slot) bool { return len(f.Key) == 0 && f.Enclosure == s.Enclosure })
}

// Policy selects the differences from a layout that a [Rewriter] accepts.
type Policy struct {
	// KnownKeys holds the normalized keys that the proxy's formats can read.
	KnownKeys map[string]bool
	// RejectsNewFields rejects a line with an additional field that a format could read.
	RejectsNewFields bool
	// AllowsOmittedKeys accepts JSON from which every empty value has been removed.
	AllowsOmittedKeys bool
}

// Rewriter puts the fields of lines into a layout's order. It is not safe for concurrent use.
type Rewriter struct {
	layout   *Layout
	policy   Policy
	splitter Splitter
	// sources holds the line's field for each slot, or nil.
	sources []*Field
	buffer  []byte
}

// NewRewriter returns a rewriter for one goroutine.
func (l *Layout) NewRewriter(policy Policy) *Rewriter {
	return &Rewriter{layout: l, policy: policy, sources: make([]*Field, len(l.slots))}
}

// RewriteLine returns line as the format would have written it, without its unknown fields.
// The result is valid until the next call.
func (r *Rewriter) RewriteLine(line []byte) ([]byte, error) {
	l := r.layout
	startsWithKey := l.Style != Spaced || findKeyEnd(line, 0, '=') > 0
	if DetectStyle(line) != l.Style || startsWithKey != (l.Keys[0] != "") || !r.splitter.Split(line) {
		return nil, ErrOtherLayout
	}
	hasNewKey, err := r.assignSources()
	if err == nil {
		err = r.checkSources(line, hasNewKey)
	}
	if err != nil {
		return nil, err
	}
	r.buffer = r.buffer[:0]
	copiedEnd := 0
	for i, source := range r.sources {
		if slot := &l.slots[i]; slot.missingError != nil {
			r.buffer, copiedEnd = append(r.buffer, l.skeleton[copiedEnd:slot.Start]...), slot.End
			if source != nil {
				r.buffer = append(r.buffer, source.GetValue(line)...)
			}
		}
	}
	r.buffer = append(r.buffer, l.skeleton[copiedEnd:]...)
	return r.buffer, nil
}

// assignSources fills r.sources, and reports whether the line has a known key with no slot.
func (r *Rewriter) assignSources() (hasNewKey bool, err error) {
	l, positionalCount := r.layout, 0
	clear(r.sources)
	for i := range r.splitter.Fields {
		f := &r.splitter.Fields[i]
		if len(f.Key) == 0 {
			if positionalCount < len(l.positionalIndexes) {
				index := l.positionalIndexes[positionalCount]
				if r.sources[index] = f; f.Enclosure != l.slots[index].Enclosure {
					return false, ErrOtherLayout
				}
			}
			positionalCount++
			continue
		}
		index, hasSlot := l.indexByKey[string(f.Key)]
		if !hasSlot {
			r.buffer = AppendNormalizedKey(r.buffer[:0], f.Key)
			if index, hasSlot = l.indexByKey[string(r.buffer)]; !hasSlot {
				hasNewKey = hasNewKey || r.policy.KnownKeys[string(r.buffer)]
				continue
			}
		}
		if r.sources[index] != nil && l.slots[index].missingError != nil {
			return false, errDuplicateKey
		}
		r.sources[index] = f
	}
	appendedCount := positionalCount - len(l.positionalIndexes)
	if appendedCount < 0 || appendedCount > 0 && (appendedCount > maxAppendedFieldCount || r.policy.RejectsNewFields || !l.IsDistinctive()) {
		return false, ErrOtherLayout
	}
	return hasNewKey, nil
}

// checkSources rejects a line that is probably in another format, since reading it would
// report a signal that it does not carry.
func (r *Rewriter) checkSources(line []byte, hasNewKey bool) error {
	l, missingCount := r.layout, 0
	var missingError error
	for i, source := range r.sources {
		if source == nil && l.slots[i].missingError != nil {
			missingError, missingCount = l.slots[i].missingError, missingCount+1
		}
	}
	switch {
	case hasNewKey && r.policy.RejectsNewFields:
		return errNewKey
	case missingCount == 0:
		return nil
	case l.Style != JSON || !r.policy.AllowsOmittedKeys || hasNewKey || missingCount*4 > l.readCount*3:
		return missingError
	}
	for _, source := range r.sources {
		if source != nil && len(source.GetValue(line)) == 0 {
			return missingError // This writer does not omit empty values.
		}
	}
	return nil
}
