package mitigate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"retry-exporter/internal/mitigate/driver"
	"retry-exporter/metrics"
	"retry-exporter/rules"
)

const (
	maxNotificationBytes = 16 << 20
	// alertOwnerPrefix precedes the alert's labels, as JSON, in driver.Control.Owner.
	alertOwnerPrefix = "alert:"
)

// notifiedAlert is one alert of an Alertmanager webhook notification.
type notifiedAlert struct {
	Status string            `json:"status"`
	Labels map[string]string `json:"labels"`
}

// followNotification caps the origin of each firing queue alert, and lifts the cap of each resolved one.
func (s *session) followNotification(ctx context.Context) error {
	input, err := s.OpenNotification()
	if err != nil {
		return err
	}
	defer input.Close()
	var notification struct {
		Alerts []notifiedAlert `json:"alerts"`
	}
	if err := json.NewDecoder(io.LimitReader(input, maxNotificationBytes)).Decode(&notification); err != nil {
		return fmt.Errorf("the input is not an Alertmanager notification of up to %d MiB: %w", maxNotificationBytes>>20, err)
	} else if notification.Alerts == nil {
		return errors.New("the input is not an Alertmanager notification: it has no alerts")
	}
	alerts := slices.DeleteFunc(notification.Alerts, func(alert notifiedAlert) bool {
		origin := alert.Labels[metrics.LabelOrigin]
		return alert.Labels["alertname"] != rules.AlertOriginQueueing || origin == "" || isReservedOrigin(origin)
	})
	if len(alerts) == 0 {
		s.printf("The notification has no %s alert for an origin: nothing to do.", rules.AlertOriginQueueing)
	}
	var failure, refusal error
	for _, alert := range alerts {
		if err := s.followAlert(ctx, alert); errors.Is(err, ErrRefused) {
			refusal = err
		} else {
			failure = errors.Join(failure, err)
		}
	}
	return cmp.Or(failure, refusal)
}

func (s *session) followAlert(ctx context.Context, alert notifiedAlert) error {
	labels, _ := json.Marshal(alert.Labels) // A map of strings always encodes, with sorted keys.
	origin, owner := alert.Labels[metrics.LabelOrigin], alertOwnerPrefix+string(labels)
	if alert.Status == "resolved" {
		return s.loosenControls(ctx, stepUncap, origin, func(c driver.Control) bool { return c.Owner == owner })
	}
	a, err := s.assessOrigin(ctx, origin, cmp.Or(s.Source, alert.Labels[metrics.LabelSource]), true)
	if err != nil {
		return err
	} else if a.exporterErr != nil {
		return a.exporterErr
	}
	if reason := a.findAlertRefusalReason(s.Cap); reason != "" {
		s.recordStep(&StepReport{Step: stepCap, Origin: origin, Result: ResultRefused, Reason: reason})
		return ErrRefused
	}
	a.owner = owner
	b, err := s.planSteps(ctx, a, stepCap)
	if err != nil {
		return err
	}
	return s.applyBatch(ctx, b, nil)
}

// findAlertRefusalReason returns why an alert must not set limit as the origin's cap, or "".
// A queue time alone cannot tell an overloaded origin from one whose work became slower.
func (a *assessment) findAlertRefusalReason(limit int) string {
	switch {
	case sumDeltas(a.traffic, counterSuccesses, counterFailures) == 0:
		return a.explainMissingData("")
	case !a.traffic[0].isFailing():
		return fmt.Sprintf("%s is slow but healthy, and a cap would only refuse requests", a.target)
	case a.hasFailingHost() || a.hasPartialFault():
		return fmt.Sprintf("the failures of %s come from one %s, for which a cap is no remedy", a.target, cmp.Or(a.Cause, "host"))
	case limit == 0 && a.SuggestedCap == 0:
		return "the healthy concurrency is unknown, and the hook has no --cap"
	}
	return ""
}
