package proxyconf

import (
	"cmp"
	"maps"
	"slices"
)

// sink is a file, glob or socket, with every output that writes to it.
type sink struct {
	outputs []groupOutput
	// bestOutput has the format in which the sink is read. It is nil if none of
	// the sink's formats compiles.
	bestOutput *LogOutput
	// totalScore is the weighted sum of the scores of the logged scopes, and
	// maxScore is the highest score of one scope.
	totalScore, maxScore float64
	// duplicateOutput writes a second line for the same request, if it is not nil.
	duplicateOutput *LogOutput
	isSelected      bool
}

// groupOutput is an output and the group whose requests it logs.
type groupOutput struct {
	*LogOutput
	group *LogGroup
}

// selectSinks selects sinks of which no two share a request, to cover the most
// signals in the most scopes. The optimum is NP-hard to find, so this is greedy:
// it selects by descending maxScore, and then any sink whose totalScore exceeds
// that of all the sinks it replaces.
func selectSinks(groups []*LogGroup, rankFormat RankFunc) []*sink {
	sinks := buildSinks(groups, rankFormat)
	sortedSinks := slices.Clone(sinks)
	slices.SortStableFunc(sortedSinks, func(a, b *sink) int {
		return cmp.Or(cmp.Compare(b.maxScore, a.maxScore), cmp.Compare(b.totalScore, a.totalScore))
	})
	for _, canReplace := range []bool{false, true, false} {
		for _, s := range sortedSinks {
			s.trySelect(canReplace)
		}
	}
	return slices.DeleteFunc(sinks, func(s *sink) bool { return !s.isSelected })
}

func (s *sink) trySelect(canReplace bool) {
	conflicts := map[*sink]bool{}
	var conflictScore float64
	for _, output := range s.outputs {
		if conflict := output.group.selectedSink; conflict != nil && !conflicts[conflict] {
			conflicts[conflict] = true
			conflictScore += conflict.totalScore
		}
	}
	const roundingTolerance = 1 + 1e-9
	if len(conflicts) > 0 && (!canReplace || s.totalScore <= conflictScore*roundingTolerance) {
		return
	}
	for conflict := range conflicts {
		conflict.setSelected(false)
	}
	s.setSelected(true)
}

func (s *sink) setSelected(isSelected bool) {
	s.isSelected = isSelected
	for _, output := range s.outputs {
		if output.group.selectedSink = nil; isSelected {
			output.group.selectedSink = s
		}
	}
}

// buildSinks returns the sinks that have a usable format, in config order.
func buildSinks(groups []*LogGroup, rankFormat RankFunc) []*sink {
	var sinks []*sink
	sinkByTarget, rankByFormat := map[string]*sink{}, map[string]int{"": 0} // an undefined format may be detected later
	for _, group := range groups {
		for _, output := range group.Outputs {
			if _, ok := rankByFormat[output.Format]; !ok {
				rankByFormat[output.Format] = rankFormat(output.Format)
			}
			output.rank = rankByFormat[output.Format]
			s := sinkByTarget[output.Target]
			if s == nil {
				s = &sink{}
				sinkByTarget[output.Target], sinks = s, append(sinks, s)
			}
			s.outputs = append(s.outputs, groupOutput{output, group})
		}
	}
	// A glob also reads every other log that it matches.
	targets, matchedOutputs := slices.Sorted(maps.Keys(sinkByTarget)), map[*sink][]groupOutput{}
	for target, s := range sinkByTarget {
		for _, otherTarget := range matchPaths(targets, target) {
			if otherTarget != target {
				matchedOutputs[s] = append(matchedOutputs[s], sinkByTarget[otherTarget].outputs...)
			}
		}
	}
	for _, s := range sinks {
		s.computeScores(matchedOutputs[s])
	}
	return slices.DeleteFunc(sinks, func(s *sink) bool { return s.bestOutput == nil })
}

// computeScores adds matchedOutputs, those of other logs that the sink's glob
// matches, and selects the highest-scoring format among the sink's own outputs.
func (s *sink) computeScores(matchedOutputs []groupOutput) {
	ownOutputs := s.outputs
	s.outputs = slices.Concat(ownOutputs, matchedOutputs)
	scoreByFormat := map[string]float64{}
	for _, output := range s.outputs {
		scoreByFormat[output.Format] += output.group.estimateWeight() * output.computeScore()
	}
	for _, output := range ownOutputs {
		if output.rank >= 0 && (s.bestOutput == nil || scoreByFormat[output.Format] > s.totalScore) {
			s.bestOutput, s.totalScore = output.LogOutput, scoreByFormat[output.Format]
		}
	}
	seenGroups := map[*LogGroup]bool{}
	for _, output := range s.outputs {
		if s.bestOutput != nil && output.Format == s.bestOutput.Format {
			if seenGroups[output.group] {
				s.duplicateOutput = output.LogOutput
			}
			seenGroups[output.group], s.maxScore = true, max(s.maxScore, output.computeScore())
		}
	}
	if s.duplicateOutput != nil {
		s.totalScore, s.maxScore = s.totalScore*WeightUnreliable, s.maxScore*WeightUnreliable
	}
}

func (o *LogOutput) computeScore() float64 {
	score := float64(o.rank+1) * o.Weight
	if o.Path == "" { // of two equal logs, prefer the one that needs no LOG argument
		score *= 0.999
	}
	return score
}

func (s *sink) listWarnings() (warnings []Warning) {
	best := s.bestOutput
	for _, output := range s.outputs {
		if output.Format == best.Format {
			warnings = append(warnings, output.warnings...)
		} else {
			warnings = append(warnings, output.Pos.Warnf("%s is read in the format set at %s, and these lines have another, so they will not parse; give each format its own log", best.Target, best.Pos))
		}
	}
	if s.duplicateOutput != nil {
		warnings = append(warnings, s.duplicateOutput.Pos.Warnf("%s gets a second line for the same request, which is counted twice; remove one of the two logs", best.Target))
	}
	return warnings
}
