package mitigate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cespare/xxhash/v2"

	"retry-exporter/internal/mitigate/driver"
)

// drainWindow is how long an origin must be healthy for its queues to count as drained.
const drainWindow = 5 * time.Second

var errRestored = errors.New("the settings were restored by the timer or by another command")

// runProcedure takes the steps that the diagnosis calls for. It continues past a step
// that the proxy does not support.
func (s *session) runProcedure(ctx context.Context) error {
	if s.Apply {
		lock, err := s.store.acquireLock(fmt.Sprintf("run-%x.lock", xxhash.Sum64String(strings.ToLower(s.Origin))), syscall.LOCK_NB)
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return errors.New("the procedure is already running for this origin")
		} else if err != nil {
			return err
		}
		defer lock.Close()
	}
	a, err := s.assessOrigin(ctx, s.Origin, s.Source, true)
	if err != nil {
		return err
	}
	steps := []string{stepRetriesOff, stepServeStale, stepCap}
	if a.hasFailingHost() {
		steps = []string{stepHostOut}
	} else if a.hasPartialFault() {
		steps = []string{stepRetriesOff, stepServeStale}
	}
	b, err := s.planSteps(ctx, a, steps...)
	if err == nil {
		err = s.applyBatch(ctx, b, nil)
	}
	if err != nil || a.hasFailingHost() || len(b.controls) == 0 {
		return err // A host stays out until the timer or the operator restores it.
	}
	if !s.Apply {
		return s.planRecovery(ctx, a)
	}
	if err = s.recoverOrigin(ctx, a, b); err != nil {
		s.printf("The procedure did not finish.")
	}
	return errors.Join(err, s.loosenOrigin(ctx, stepRestore))
}

// planSampledRetries has no preview, since it follows retries-off and only loosens.
func (s *session) planSampledRetries(ctx context.Context, a *assessment) (*batch, error) {
	return s.planSteps(ctx, &assessment{target: a.target}, stepRetriesSampled)
}

func (s *session) planRecovery(ctx context.Context, a *assessment) error {
	s.printf("== then lift any cap once the queues have drained, and stop serving stale after %v", s.Hold)
	_, err := s.planSampledRetries(ctx, a)
	s.printf("== then watch the recovery for %v, and restore", s.Hold)
	return err
}

// recoverOrigin loosens the controls of b one at a time.
func (s *session) recoverOrigin(ctx context.Context, a *assessment, b *batch) error {
	staleUntil := time.Now().Add(s.Hold)
	_, limitsRetries := b.controls.FindLowest(driver.KindRetries)
	if _, isCapped := b.controls.FindLowest(driver.KindCap); isCapped {
		if err := s.uncapWhenDrained(ctx, a); err != nil {
			return err
		}
	}
	s.printf("== wait until %s, then serve-fresh", formatTime(staleUntil))
	if err := s.holdControls(ctx, time.Until(staleUntil), limitsRetries); err != nil {
		return err
	}
	sampled, err := s.planSampledRetries(ctx, a)
	if err == nil && len(sampled.controls) > 0 {
		err = s.applyBatch(ctx, sampled, s.buildRemovalFilter(stepServeFresh))
	} else if _, isStale := b.controls.FindLowest(driver.KindStale); err == nil && isStale {
		err = s.loosenOrigin(ctx, stepServeFresh)
	}
	if err != nil {
		return err
	}
	s.printf("== watch the recovery for %v", s.Hold)
	return s.holdControls(ctx, s.Hold, limitsRetries)
}

// holdControls waits for duration. If isRequired, it fails once the operator's controls on the origin have ended.
func (s *session) holdControls(ctx context.Context, duration time.Duration, isRequired bool) error {
	group := driver.Control{Target: driver.Target{Origin: s.Origin}}
	for deadline := time.Now().Add(duration); ; {
		current, err := s.store.loadState()
		if err == nil && isRequired && !slices.ContainsFunc(current.Controls, func(c driver.Control) bool { return isSameGroup(c, group) }) {
			err = errRestored
		}
		if err != nil || !time.Now().Before(deadline) {
			return err
		}
		if err := sleepContext(ctx, min(time.Until(deadline), time.Second)); err != nil {
			return err
		}
	}
}

// uncapWhenDrained lifts the cap once the origin has been healthy for drainWindow. If the
// exporter has no attempts on the origin, the cap stays.
func (s *session) uncapWhenDrained(ctx context.Context, a *assessment) error {
	s.printf("== wait for the queues to drain")
	earlier, err := s.scrapeExporter(ctx, a.source)
	if err != nil || !slices.ContainsFunc(measureTraffic(earlier, earlier, a.isSelected), func(t traffic) bool {
		_, hasAttempts := t.deltas[counterAttempts]
		return hasAttempts
	}) {
		s.printf("Cannot: the exporter shows no attempts on %s, so the cap stays until restore.", a.target)
		return nil
	}
	for {
		if err := s.holdControls(ctx, drainWindow, true); err != nil {
			return err
		}
		later, err := s.scrapeExporter(ctx, a.source)
		if err != nil {
			s.printf("%v", err)
			continue
		}
		measured := measureTraffic(earlier, later, a.isSelected)
		attempts, badAttempts := sumDeltas(measured, counterAttempts), sumDeltas(measured, counterBadAttempts)
		s.printf("%.0f attempts, %.0f failed or refused", attempts, badAttempts)
		if earlier = later; badAttempts < maxHealthyFailureShare*attempts {
			return s.loosenOrigin(ctx, stepUncap)
		}
	}
}
