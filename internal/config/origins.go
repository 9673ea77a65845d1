package config

import (
	"errors"
	"fmt"
	"strings"

	"retry-exporter/metrics"
)

// compileOrigins validates origins and unlisted_origins. It returns nil if no origin is listed.
func (f *File) compileOrigins() (*metrics.OriginList, error) {
	mergeUnlisted := strings.EqualFold(f.UnlistedOrigins, "other")
	switch {
	case !mergeUnlisted && f.UnlistedOrigins != "" && !strings.EqualFold(f.UnlistedOrigins, "keep"):
		return nil, fmt.Errorf("unlisted_origins: expected keep or other, got %q", f.UnlistedOrigins)
	case len(f.Origins) == 0 && mergeUnlisted:
		return nil, errors.New("unlisted_origins: other needs at least one entry in origins")
	case len(f.Origins) == 0:
		return nil, nil
	case len(f.Origins) > f.Limits.Origins:
		return nil, fmt.Errorf("origins: %d are listed, and limits.origins is %d: raise the limit", len(f.Origins), f.Limits.Origins)
	}
	for i, origin := range f.Origins {
		if err := validateLabels(origin.Labels); err != nil {
			return nil, fmt.Errorf("origins: entry %d: %w", i+1, err)
		}
	}
	list, err := metrics.NewOriginList(f.Origins, mergeUnlisted)
	if err != nil {
		return nil, fmt.Errorf("origins: %w", err)
	}
	return list, nil
}
