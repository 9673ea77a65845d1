package mitigate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"retry-exporter/internal/mitigate/driver"
)

const (
	timerLockFile = "timer.lock"
	timerLogFile  = "timer.log"

	timerPollInterval = 500 * time.Millisecond
	// The timer retries for ten minutes, in case the proxy is restarting.
	timerRetryInterval = 10 * time.Second
	maxTimerAttempts   = 60
)

func (s store) isTimerRunning() bool {
	lock, err := s.acquireLock(timerLockFile, syscall.LOCK_NB)
	if err == nil {
		lock.Close()
	}
	return errors.Is(err, syscall.EWOULDBLOCK)
}

// ensureTimer starts the timer in a session of its own, unless one is running.
func (s *session) ensureTimer() error {
	if s.Step == TimerStep || s.store.isTimerRunning() {
		return nil
	}
	log, err := os.OpenFile(s.store.GetPath(timerLogFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(s.TimerCommand[0], s.TimerCommand[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting the timer: %w", err)
	}
	go func() { _ = cmd.Wait() }() // The timer logs its own errors.
	return nil
}

// runTimer removes each control when it expires, and repairs the proxy after a step
// was killed. It returns once nothing is in force.
func (s *session) runTimer(ctx context.Context) error {
	if current, err := s.store.loadState(); err != nil || current.isEmpty() {
		return err
	}
	timerLock, err := s.store.acquireLock(timerLockFile, 0)
	if err != nil {
		return err
	}
	defer timerLock.Close()
	isExpired := func(c driver.Control) bool { return !time.Now().Before(c.ExpiresAt) }
	for failureCount := 0; ; {
		interval := timerPollInterval
		switch current, err := s.store.loadState(); {
		case err != nil:
			return err
		case current.isEmpty():
			if s.releaseIfIdle(timerLock) {
				return nil
			}
		case current.IsDirty || slices.ContainsFunc(current.Controls, isExpired):
			changed, err := s.removeControls(ctx, isExpired)
			if err == nil {
				if failureCount = 0; changed {
					s.printf("%s: restored the settings of expired or interrupted steps.", formatTime(time.Now()))
				}
			} else if failureCount++; failureCount < maxTimerAttempts {
				s.printf("%s: %v", formatTime(time.Now()), err)
				interval = timerRetryInterval
			} else {
				return err
			}
		}
		if err := sleepContext(ctx, interval); err != nil {
			return err
		}
	}
}

// releaseIfIdle releases timerLock if nothing is in force. It holds the state lock
// meanwhile, so that no step can rely on a timer that is about to exit.
func (s *session) releaseIfIdle(timerLock *os.File) bool {
	if _, err := os.Stat(timerLock.Name()); err != nil {
		return true // The state directory was deleted.
	}
	lock, err := s.store.acquireLock(lockFile, 0)
	if err != nil {
		return true
	}
	defer lock.Close()
	if current, err := s.store.loadState(); err == nil && !current.isEmpty() {
		return false
	}
	timerLock.Close()
	return true
}

func sleepContext(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(duration):
		return nil
	}
}
