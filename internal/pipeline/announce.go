package pipeline

import (
	"errors"
	"fmt"

	"retry-exporter/internal/input"
	"retry-exporter/internal/proxy"
	"retry-exporter/parsers"
)

// maxAnnouncedFormats bounds the messages and the memory that logs in ever new formats can cause.
const maxAnnouncedFormats = 64

// logState is a Log and what is known of its files before they have new lines.
type logState struct {
	Log
	detector *proxy.Detector
	// peekedFormats are those of the files' existing content, or of a checkpoint.
	peekedFormats []*proxy.Format
	// idleSignals are reported while no stream of the log has a format, if hasIdleSignals is true.
	idleSignals    parsers.Signals
	hasIdleSignals bool
}

// addFormat records that a file of the log has the format f, unless that is nil.
func (s *Source) addFormat(l *logState, f *proxy.Format) {
	if f == nil {
		return
	}
	if !l.hasIdleSignals {
		l.idleSignals, l.hasIdleSignals = parsers.AllSignals, true
	}
	l.idleSignals, l.peekedFormats = l.idleSignals&f.Signals(), append(l.peekedFormats, f)
	s.announceFormat(l, f)
}

// detectFormats detects formats from the files' existing content, so that missing signals are
// reported at startup.
func (s *Source) detectFormats() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.logs {
		if l.Format != nil {
			continue
		}
		for _, block := range input.PeekLines(l.Address, s.spec.FromStart) {
			_, err := l.detector.DetectBlock(block)
			if err == nil {
				_, summary := InspectSample(l.Log, l.detector, block)
				s.addFormat(l, summary.Format)
			} else if !errors.Is(err, parsers.ErrSkipped) {
				s.env.Logger.Error("Cannot detect the log's format", "name", s.name, "log", l.Address, "err", err)
			}
		}
	}
}

// announceFormat declares the origins of f, and reports f and its missing signals once.
func (s *Source) announceFormat(l *logState, f *proxy.Format) {
	if s.spec.Name == "" && s.name == defaultSourceName {
		s.name = f.Proxy.Name
	}
	if s.declaredFormats[f.Key()] || len(s.declaredFormats) == maxAnnouncedFormats {
		return
	}
	s.declaredFormats[f.Key()] = true
	if lister, ok := f.Format.(parsers.OriginLister); ok && !s.env.Replay {
		for _, origin := range lister.Origins() {
			s.aggregator.DeclarePool(origin, f.Signals())
		}
	}
	if s.loggedFormats[f.Key()] {
		return
	}
	s.loggedFormats[f.Key()] = true
	s.env.Logger.Info("Reading log", "name", s.name, "log", l.Address, "format", f.Name)
	if s.env.Advice == nil {
		return
	}
	if f.IsInferred() {
		fmt.Fprintf(s.env.Advice, "\nThe format of %s was inferred from its lines. To state or correct it, pass:\n%s\n\n", l.Address, f.FormatFlag())
	}
	if advice := f.DescribeMissingSignals(); advice != "" {
		s.env.Logger.Warn("The format lacks signals", "name", s.name, "missing", f.FindMissingSignals().Names())
		fmt.Fprintf(s.env.Advice, "\n%s\n", advice)
	}
}

// computeSignals returns the signals that every log of the source carries.
func (s *Source) computeSignals() parsers.Signals {
	signals, complementary, isActive := parsers.AllSignals, s.findComplementarySignals(), map[*logState]bool{}
	for _, st := range s.streams {
		if st.format != nil {
			signals, isActive[st.log] = signals&st.computeSignals(complementary), true
		}
	}
	for _, l := range s.logs {
		if l.hasIdleSignals && !isActive[l] {
			signals, isActive[l] = signals&l.idleSignals, true
		}
	}
	return signals.If(len(isActive) > 0)
}
