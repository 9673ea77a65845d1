package mitigate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"retry-exporter/internal/mitigate/driver"
)

// The entries of a state directory. The script of release 0.1.0 wrote the last two
// instead of stateFile, and shares the others.
const (
	stateFile      = "controls.json"
	adminFile      = "admin"
	lockFile       = "lock"
	savedDirectory = "saved"

	scriptControlsFile = "wanted.json"
	scriptDeadlineFile = "deadline"
)

const stateVersion = 1

// state is what the proxy must enforce.
type state struct {
	Version  int             `json:"version"`
	Controls driver.Controls `json:"controls"`
	// IsDirty is true while the proxy may differ from Controls.
	IsDirty bool `json:"dirty"`
}

func (s state) isEmpty() bool { return len(s.Controls) == 0 && !s.IsDirty }

// store is the state directory of one proxy instance.
type store struct{ driver.Directory }

// acquireLock takes an exclusive lock on the file name. flags may be syscall.LOCK_NB.
// Closing the file releases the lock.
func (s store) acquireLock(name string, flags int) (*os.File, error) {
	if err := os.MkdirAll(string(s.Directory), 0o700); err != nil {
		return nil, describeAccessError(err)
	}
	file, err := os.OpenFile(s.GetPath(name), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, describeAccessError(err)
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|flags); err != nil {
		file.Close()
		return nil, fmt.Errorf("locking %s: %w", file.Name(), err)
	}
	return file, nil
}

func describeAccessError(err error) error {
	return fmt.Errorf("%w: run as root, or give --state-dir", err)
}

func (s store) loadState() (loaded state, err error) {
	text, exists, err := s.ReadFile(stateFile)
	if err != nil {
		return loaded, describeAccessError(err)
	}
	if !exists {
		return s.loadScriptState()
	}
	if err := json.Unmarshal([]byte(text), &loaded); err != nil {
		return loaded, fmt.Errorf("%s: %w", s.GetPath(stateFile), err)
	}
	if loaded.Version != stateVersion {
		return loaded, fmt.Errorf("%s has version %d, expected %d: use the release that wrote it", s.GetPath(stateFile), loaded.Version, stateVersion)
	}
	return loaded, nil
}

// loadScriptState converts the state that the script of release 0.1.0 stored.
func (s store) loadScriptState() (state, error) {
	text, exists, err := s.ReadFile(scriptControlsFile)
	if !exists {
		savedEntries, _ := os.ReadDir(s.GetPath(savedDirectory)) // It is usually absent.
		return state{IsDirty: len(savedEntries) > 0}, err
	}
	var stored struct {
		Retries *int
		Stale   bool
		Caps    map[string]struct {
			Origin string
			Max    int
		}
	}
	if err := json.Unmarshal([]byte(text), &stored); err != nil {
		return state{}, fmt.Errorf("%s: %w", s.GetPath(scriptControlsFile), err)
	}
	deadline, _, err := s.ReadFile(scriptDeadlineFile)
	unixSeconds, _ := strconv.ParseInt(strings.TrimSpace(deadline), 10, 64) // Without a deadline, the controls have expired.
	var controls driver.Controls
	addControl := func(c driver.Control) {
		c.ExpiresAt = time.Unix(unixSeconds, 0)
		controls = append(controls, c)
	}
	if stored.Retries != nil {
		addControl(driver.Control{Kind: driver.KindRetries, Value: *stored.Retries})
	}
	if stored.Stale {
		addControl(driver.Control{Kind: driver.KindStale})
	}
	for _, key := range slices.Sorted(maps.Keys(stored.Caps)) {
		c := driver.Control{Kind: driver.KindCap, Target: driver.Target{Origin: stored.Caps[key].Origin}, Value: stored.Caps[key].Max}
		if strings.HasPrefix(key, alertOwnerPrefix) {
			c.Owner = key
		}
		addControl(c)
	}
	return state{Controls: controls, IsDirty: len(controls) == 0}, err
}

// saveState also removes the script's files, which ends the script's timer.
func (s store) saveState(next state) error {
	if next.isEmpty() {
		return s.Remove(savedDirectory, scriptControlsFile, scriptDeadlineFile, stateFile)
	}
	next.Version = stateVersion
	data, err := json.MarshalIndent(next, "", "  ")
	if err == nil {
		err = s.WriteFile(stateFile, string(data)+"\n")
	}
	if err != nil {
		return err
	}
	return s.Remove(scriptControlsFile, scriptDeadlineFile)
}

// lockState takes the state lock and loads the state. It fails if the state belongs
// to another proxy instance.
func (s *session) lockState() (lock *os.File, current state, err error) {
	if lock, err = s.store.acquireLock(lockFile, 0); err != nil {
		return nil, current, err
	}
	current, loadErr := s.store.loadState()
	text, exists, err := s.store.ReadFile(adminFile)
	switch storedAdmin := strings.TrimSuffix(text, "\n"); {
	case loadErr != nil || err != nil:
		err = cmp.Or(loadErr, err)
	case current.isEmpty() || !exists:
		err = s.store.WriteFile(adminFile, s.Admin+"\n")
	case storedAdmin != s.Admin:
		err = fmt.Errorf("%s holds the settings of %q: give that as --admin, or another --state-dir", s.store.Directory, storedAdmin)
	}
	if err != nil {
		lock.Close()
	}
	return lock, current, err
}

// applyControls makes the proxy enforce controls, and stores them. Until it has
// succeeded the stored state is fallback, which the timer applies after a crash.
// The caller holds the state lock.
func (s *session) applyControls(ctx context.Context, controls, fallback driver.Controls) error {
	if err := s.store.saveState(state{Controls: fallback, IsDirty: true}); err != nil {
		return err
	}
	if err := s.ensureTimer(); err != nil {
		return err
	}
	if err := s.driver.Apply(context.WithoutCancel(ctx), controls); err != nil {
		return err
	}
	return s.store.saveState(state{Controls: controls})
}

// addControls enforces added, and drops the controls that isRemoved accepts, in one
// change of the proxy. If that fails, it is undone. It returns when added expire.
func (s *session) addControls(ctx context.Context, added driver.Controls, isRemoved func(driver.Control) bool) (expiresAt time.Time, err error) {
	lock, current, err := s.lockState()
	if err != nil {
		return expiresAt, err
	}
	defer lock.Close()
	expiresAt = time.Now().Add(s.Lifetime + time.Second - 1).Truncate(time.Second)
	next := current.Controls.Filter(func(c driver.Control) bool { return isRemoved == nil || !isRemoved(c) })
	next, expiresAt = mergeControls(next, added, expiresAt)
	if err := s.applyControls(ctx, next, current.Controls); err != nil {
		if undoErr := s.applyControls(ctx, current.Controls, current.Controls); undoErr != nil {
			return expiresAt, fmt.Errorf("the step failed, and so did undoing it; the timer will try again, or run restore: %w", errors.Join(err, undoErr))
		}
		return expiresAt, fmt.Errorf("the step failed, and was undone: %w", err)
	}
	s.report.Changed = s.report.Changed || !slices.EqualFunc(current.Controls, next, func(a, b driver.Control) bool {
		return isSameSetting(a, b) && a.Value == b.Value
	})
	return expiresAt, nil
}

func isSameGroup(a, b driver.Control) bool {
	return strings.EqualFold(a.Origin, b.Origin) && a.Owner == b.Owner
}

func isSameSetting(a, b driver.Control) bool {
	return isSameGroup(a, b) && a.Kind == b.Kind && a.Host == b.Host
}

// mergeControls adds or replaces controls of one origin and owner. All controls of that
// group then expire together, at expiresAt or at their earlier deadline if that is later.
func mergeControls(controls, added driver.Controls, expiresAt time.Time) (driver.Controls, time.Time) {
	for _, c := range controls {
		if isSameGroup(c, added[0]) && c.ExpiresAt.After(expiresAt) {
			expiresAt = c.ExpiresAt
		}
	}
	for _, c := range added {
		if i := slices.IndexFunc(controls, func(other driver.Control) bool { return isSameSetting(c, other) }); i >= 0 {
			controls[i] = c
		} else {
			controls = append(controls, c)
		}
	}
	for i := range controls {
		if isSameGroup(controls[i], added[0]) {
			controls[i].ExpiresAt = expiresAt
		}
	}
	return controls, expiresAt
}

// removeControls drops the controls that isRemoved accepts. It returns false if there was nothing to do.
func (s *session) removeControls(ctx context.Context, isRemoved func(driver.Control) bool) (bool, error) {
	lock, current, err := s.lockState()
	if err != nil {
		return false, err
	}
	defer lock.Close()
	next := current.Controls.Filter(func(c driver.Control) bool { return !isRemoved(c) })
	if len(next) == len(current.Controls) && !current.IsDirty {
		return false, nil
	}
	if err := s.applyControls(ctx, next, next); err != nil {
		return false, fmt.Errorf("could not restore the settings; they are kept in %s, and restore can be run again: %w", s.store.GetPath(savedDirectory), err)
	}
	s.report.Changed = true
	return true, nil
}
