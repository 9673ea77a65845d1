package varnish

import (
	"cmp"
	"fmt"
	"slices"

	"retry-exporter/parsers"
	"retry-exporter/parsers/format"
)

// ncsaFormat is a compiled varnishncsa format. It also parses lines written with -j,
// which differ only in their escapes and in the representation of a missing value.
type ncsaFormat struct {
	template *format.Template
	// fields holds all fields of the format, and splitFields those that are split from a
	// whole record.
	fields, splitFields fieldSet
	wholeRecords        []wholeRecord
	// absoluteLabels are the labels whose absolute time is in the format.
	absoluteLabels []timestampLabel
	origin, queue  field
	// peer is the slot of %h: the client on a client line, and the backend on a backend
	// line.
	peer         field
	timeFormat   format.TimeFormat
	durationUnit int64
}

// wholeRecord is a record that the format prints with all its fields.
type wholeRecord struct {
	slot int
	recordLayout
	mismatchError error
}

func compileNCSA(text string, o parsers.Options) (parsers.Format, error) {
	list, err := scanFormat(text)
	if err != nil {
		return nil, err
	}
	list = mergeTimeDirectives(list)
	parts, err := buildParts(list)
	if err != nil {
		return nil, err
	}
	f := new(ncsaFormat)
	f.assignSlots(list, parts)
	if f.origin, err = f.resolveOption("origin field", o.OriginField, fieldOrigin, list, parts); err != nil {
		return nil, err
	}
	if f.queue, err = f.resolveOption("queue field", o.QueueField, fieldQueue, list, parts); err != nil {
		return nil, err
	}
	f.assignPeerSlot(list, parts)
	for _, candidate := range []field{fieldPool, fieldHost, fieldURL} {
		if f.origin == noField && f.fields.has(candidate) {
			f.origin = candidate
		}
	}
	for label := range labelCount {
		if f.fields.hasAbsolute(label) {
			f.absoluteLabels = append(f.absoluteLabels, label)
		}
	}
	if f.template, err = format.Compile(parts, int(fieldCount)+len(f.wholeRecords), format.Escaped); err != nil {
		return nil, err
	}
	return f, nil
}

// buildParts returns a part for each directive, with no slot yet.
func buildParts(list []directive) ([]format.Part, error) {
	parts := make([]format.Part, len(list))
	spacedIndex := -1 // The index of a field with spaces, if only single spaces have followed it.
	for i, d := range list {
		if d.letter == 0 {
			if parts[i].Literal = d.text; d.text != " " {
				spacedIndex = -1
			}
			continue
		}
		parts[i] = format.Part{Name: d.text, Kind: d.valueKind(spacedIndex >= 0)}
		switch {
		case d.letter == 't':
			parts[i].Kind, parts[i].Layout, spacedIndex = format.Text, d.compileTime().Layout, -1
		case i == 0 && (d.field() == fieldHost || d.field() == fieldPool):
			parts[i].Kind = format.Word // Text would take in a prefix as part of the origin's name.
		case d.letter == 'l':
			parts[i].Layout = "-" // varnishncsa prints nothing else.
		case d.containsSpaces() && spacedIndex >= 0:
			return nil, fmt.Errorf("%s and %s both contain spaces, so the boundary is ambiguous: enclose them in quotes", list[spacedIndex].text, d.text)
		case d.containsSpaces():
			spacedIndex = i
		case parts[i].Kind != format.Word:
			spacedIndex = -1
		}
	}
	return parts, nil
}

// assignSlots assigns slots to the parts that are parsed. A field that is printed
// twice is parsed once.
func (f *ncsaFormat) assignSlots(list []directive, parts []format.Part) {
	for i, d := range list {
		if d.letter == 0 || format.IsAdjacent(parts, i) && !isPathWithQuery(list, i) {
			continue
		}
		slot := d.field()
		if d.letter == 't' {
			if t := d.compileTime(); t.Parsable && (!f.fields.has(fieldTime) || t.FractionDigits > f.timeFormat.FractionDigits) {
				f.timeFormat = t
				f.reassignField(parts, i, fieldTime)
			}
		} else if slot != noField && (!f.fields.has(slot) || slot == fieldOpened && d.letter != 'h') {
			f.reassignField(parts, i, slot)
			if slot == fieldDuration {
				f.durationUnit = max(durationUnits[d.argument], 1e3)
			}
		}
		if isPathWithQuery(list, i) {
			parts[i+1] = format.Part{} // An empty literal: the path field includes the query.
		}
	}
	for i, d := range list {
		if name, n, ok := d.parseRecordKey(); ok && n == 0 && !format.IsAdjacent(parts, i) {
			f.assignWholeRecord(&parts[i], getRecordLayout(name))
		}
	}
}

// assignPeerSlot sets f.peer, and assigns a slot to %h if it has none.
func (f *ncsaFormat) assignPeerSlot(list []directive, parts []format.Part) {
	for i, d := range list {
		if d.letter == 'h' && !format.IsAdjacent(parts, i) {
			parts[i].Slot = cmp.Or(parts[i].Slot, int(fieldPeer))
			f.peer = field(parts[i].Slot)
			return
		}
	}
}

// isPathWithQuery reports whether list[i] starts a %U%q that is not adjacent to
// another field.
func isPathWithQuery(list []directive, i int) bool {
	return list[i].letter == 'U' && i+1 < len(list) && list[i+1].letter == 'q' &&
		(i == 0 || list[i-1].letter == 0) && (i+2 == len(list) || list[i+2].letter == 0)
}

// reassignField makes parts[i] the one source of a field.
func (f *ncsaFormat) reassignField(parts []format.Part, i int, target field) {
	for k := range parts {
		if parts[k].Slot == int(target) {
			parts[k].Slot = 0
		}
	}
	parts[i].Slot = int(target)
	f.fields |= 1 << target
}

func (f *ncsaFormat) assignWholeRecord(part *format.Part, s recordLayout) {
	needed := false
	for i, target := range s.fields {
		if target == noField || f.fields.has(target) {
			s.fields[i] = noField
			continue
		}
		f.fields, f.splitFields, needed = f.fields|1<<target, f.splitFields|1<<target, true
	}
	if needed {
		part.Slot = int(fieldCount) + len(f.wholeRecords)
		mismatchError := fmt.Errorf("field %s: expected the record's %d fields", part.Name, s.minFieldCount)
		f.wholeRecords = append(f.wholeRecords, wholeRecord{slot: part.Slot, recordLayout: s, mismatchError: mismatchError})
	}
}

// resolveOption returns the slot of the directive that the option value text names. If
// the directive has no slot, it is assigned fallbackSlot.
func (f *ncsaFormat) resolveOption(name, text string, fallbackSlot field, list []directive, parts []format.Part) (field, error) {
	if text == "" {
		return noField, nil
	}
	optionDirective, err := scanOption(name, text)
	if err != nil {
		return noField, err
	}
	i := slices.IndexFunc(list, func(d directive) bool { return d.letter != 0 && d.key() == optionDirective.key() })
	if i < 0 {
		return noField, fmt.Errorf("the %s %s is not in the format", name, text)
	}
	if parts[i].Slot == 0 {
		parts[i].Slot = int(fallbackSlot)
	}
	return field(parts[i].Slot), nil
}

// MatchesLine is stricter than Decode in one respect: the URL of %r must be absolute, which
// is the only difference between the default format and Nginx's.
func (f *ncsaFormat) MatchesLine(line []byte) bool {
	d, r := f.newDecoder(), new(parsers.Record)
	return d.Decode(slices.Clone(line), r) == nil && (!f.fields.has(fieldURL) || hasPrefix(d.text(fieldURL), "http://"))
}

func (f *ncsaFormat) Skeleton() string { return f.template.Skeleton() }

func (f *ncsaFormat) NewDecoder() parsers.Decoder { return f.newDecoder() }

func (f *ncsaFormat) NewJoiner(emit func(*parsers.Record)) parsers.Joiner {
	// Without the reason field no restart is detectable, so the joiner does not wait for
	// one.
	return newJoiner(emit, !f.fields.has(fieldReason))
}
