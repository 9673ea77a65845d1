package analysis

import (
	"fmt"
	"strings"

	"retry-exporter/metrics/diagnosis"
)

// Privacy selects the values from requests that a result may hold. The zero value selects none.
type Privacy struct {
	ShowEndpoints, ShowClients bool
}

// The subjects that replace a value which [Privacy] does not select.
const (
	redactedEndpoint = "one endpoint"
	redactedClient   = "one client"
)

// Diagnosis is the cause of an origin's failures, after [Privacy] has been applied. Its strings
// may hold any character from the log.
type Diagnosis struct {
	Cause diagnosis.Cause `json:"cause"`
	// Subject and its shares are known only if Cause is a host, an endpoint or a client.
	Subject      *string       `json:"subject"`
	FailureShare OptionalFloat `json:"failure_share"`
	AttemptShare OptionalFloat `json:"attempt_share"`
	// Evidence and FirstStep are clauses without a final period.
	Evidence  string `json:"evidence"`
	FirstStep string `json:"first_step"`
	// MissingField is the field that would identify an unknown cause, if there is one.
	MissingField   *diagnosis.Field `json:"missing_field"`
	SelfSustaining bool             `json:"self_sustaining"`
	// Hosts and Endpoints are sorted by descending FailureShare. Each is nil if the log lacks
	// its field, and Endpoints also without Privacy.ShowEndpoints.
	Hosts     []Share `json:"hosts"`
	Endpoints []Share `json:"endpoints"`

	// hasEvidence is false if Evidence only repeats the cause's description.
	hasEvidence bool
	// route is set if a current diagnosis covers only one route of its origin.
	route string
}

// Share is a host's or an endpoint's fraction of an origin's failed attempts, and of all its attempts.
type Share struct {
	Name         string        `json:"name"`
	FailureShare OptionalFloat `json:"failure_share"`
	AttemptShare OptionalFloat `json:"attempt_share"`
}

var fieldDescriptions = map[diagnosis.Field]string{
	diagnosis.FieldHost:          "the upstream host's address",
	diagnosis.FieldPath:          "the request's path",
	diagnosis.FieldClient:        "the client's address",
	diagnosis.FieldFailureReason: "the reason for which each attempt failed",
}

// buildDiagnosis returns nil if d is nil. It is the only function that copies an endpoint or a
// client into a result.
func (p Privacy) buildDiagnosis(d *diagnosis.Diagnosis) *Diagnosis {
	if d == nil {
		return nil
	}
	result := &Diagnosis{Cause: d.Cause, FailureShare: Unknown, AttemptShare: Unknown, FirstStep: d.Cause.Info().FirstStep,
		SelfSustaining: d.SelfSustaining, Hosts: convertShares(d.Hosts)}
	if p.ShowEndpoints {
		result.Endpoints = convertShares(d.Endpoints)
	}
	subject := d.Subject
	switch {
	case d.Cause == diagnosis.CauseEndpoint && !p.ShowEndpoints:
		subject.Value = redactedEndpoint
	case d.Cause == diagnosis.CauseClient && !p.ShowClients:
		subject.Value = redactedClient
	}
	switch {
	case subject.Value != "":
		result.Subject, result.FailureShare, result.AttemptShare = &subject.Value, OptionalFloat(subject.Failures), OptionalFloat(subject.Attempts)
		verb := "has"
		if d.Cause == diagnosis.CauseHost && strings.Contains(subject.Value, ", ") {
			verb = "have"
		}
		result.Evidence = fmt.Sprintf("%s %s %s of the failures and %s of the attempts", subject.Value, verb, FormatShare(result.FailureShare), FormatShare(result.AttemptShare))
	case d.Cause == diagnosis.CauseTrafficSurge && d.SurgeFactor > 0:
		result.Evidence = fmt.Sprintf("requests rose to %s times their usual rate", FormatNumber(OptionalFloat(d.SurgeFactor)))
	case d.MissingField != "":
		result.MissingField, result.Evidence = new(d.MissingField), "its format lacks "+fieldDescriptions[d.MissingField]
	}
	if result.hasEvidence = result.Evidence != ""; !result.hasEvidence {
		result.Evidence = d.Cause.Info().Description
	}
	return result
}

func convertShares(shares []diagnosis.Share) (converted []Share) {
	for _, s := range shares {
		converted = append(converted, Share{s.Value, OptionalFloat(s.Failures), OptionalFloat(s.Attempts)})
	}
	return converted
}

// DescribeCause returns a sentence with the cause and its evidence.
func (d *Diagnosis) DescribeCause() string {
	text := d.Cause.Info().Description
	if d.route != "" {
		text += " (route " + d.route + ")"
	}
	if d.hasEvidence {
		text += ": " + d.Evidence
	}
	return text + "."
}

// DescribeFirstStep returns a sentence with the first step.
func (d *Diagnosis) DescribeFirstStep() string { return "First step: " + d.FirstStep + "." }

// SelfSustainingText explains [Diagnosis.SelfSustaining].
const SelfSustainingText = "The storm sustained itself: the clients' load was back to normal, while attempts stayed high and goodput low."
