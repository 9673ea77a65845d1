package varnish

import (
	"net/http"
	"slices"
	"strings"

	"retry-exporter/parsers"
)

// The bits of [parsers.Evidence]. varnishncsa sets only the first three.
const (
	sawClient parsers.Evidence = 1 << iota
	sawBackend
	// sawMiss is a client transaction that started a fetch.
	sawMiss
	sawTimestamp
	sawRespTimestamp
	sawBodyTimestamp
	sawErrorTimestamp
	sawStatus
	sawSuccessStatus
	sawBackendOpen
	sawFetchError
	sawRetryBegin
	sawRetryLink
	sawVCLCall
	sawHitCall
	sawHit
	sawHost
	// sawVCLReturn is a tag that is not read, and so shows that varnishlog has no -i.
	sawVCLReturn
)

const (
	clientSignals = parsers.SignalEdgeRequests | parsers.SignalStatus | parsers.SignalOriginRequests | parsers.SignalEdgeLatency |
		parsers.SignalStale | parsers.SignalCoalesced | parsers.SignalRateLimit | parsers.SignalFrontRetries | parsers.SignalFrontHedges
	backendSignals = allSignals &^ (clientSignals | parsers.SignalTime | parsers.SignalOriginName)

	timingSignals = parsers.SignalTime | parsers.SignalEdgeLatency | parsers.SignalQueueTime | parsers.SignalFirstByte | parsers.SignalConnectTime |
		parsers.SignalAttemptDuration | parsers.SignalRetryDelay | parsers.SignalWaves | parsers.SignalCoalesced | parsers.SignalFrontHedges
	retryChainSignals = parsers.SignalRetryCause | parsers.SignalExhausted | parsers.SignalSameHost | parsers.SignalRetryDelay |
		parsers.SignalUnsafeRetries | parsers.SignalNoRetryMark
)

// assessSides judges a stream of a format with the given signals by the sides that it has.
func assessSides(seen parsers.Evidence, signals parsers.Signals) parsers.Assessment {
	hasClient, hasBackend := seen&sawClient != 0, seen&sawBackend != 0
	a := parsers.Assessment{Proven: signals &^ (clientSignals.If(!hasClient) | backendSignals.If(!hasBackend)), IsFinal: hasClient && hasBackend}
	switch {
	case hasBackend && !hasClient:
		a.Refuted, a.Advice = signals&clientSignals, "The log has backend transactions only. Pass both -b and -c to the program that writes it."
	case seen&sawMiss != 0 && !hasBackend && signals&backendSignals != 0:
		a.Refuted, a.Advice = signals&backendSignals, "The log has client transactions only. Pass both -b and -c to the program that writes it."
	}
	return a
}

func (f *ncsaFormat) FindEvidence(r *parsers.Record) parsers.Evidence {
	switch {
	case r.Link[transactionLink]().kind.isBackend():
		return sawBackend
	case r.Edge.Cache == parsers.CacheMiss || r.Edge.Cache == parsers.CacheBypass:
		return sawClient | sawMiss
	}
	return sawClient
}

func (f *ncsaFormat) AssessEvidence(seen parsers.Evidence) parsers.Assessment {
	a := assessSides(seen, f.Signals())
	a.IsFinal = a.Proven == f.Signals()
	return a
}

var (
	evidenceByTag = [tagCount]parsers.Evidence{tagTimestamp: sawTimestamp, tagStatus: sawStatus, tagBackendOpen: sawBackendOpen,
		tagFetchError: sawFetchError, tagVCLCall: sawVCLCall, tagHit: sawHit, tagVCLReturn: sawVCLReturn}
	evidenceByLabel = [labelCount]parsers.Evidence{labelResp: sawRespTimestamp, labelBerespBody: sawBodyTimestamp, labelError: sawErrorTimestamp}
)

func (f *logFormat) FindEvidence(r *parsers.Record) parsers.Evidence {
	l := r.Link[logLine]()
	seen := evidenceByTag[l.tag]
	switch {
	case l.tag == tagTimestamp:
		seen |= evidenceByLabel[l.label]
	case l.tag == tagStatus && l.isBackendStatus && l.status < http.StatusBadRequest:
		seen |= sawSuccessStatus
	case l.tag == tagVCLCall && parseHandling(l.text) == handledHit:
		seen |= sawHitCall
	case l.tag == tagNamed && l.fields.hasAny(fieldHost, fieldPool):
		seen |= sawHost
	case l.tag == tagBegin && l.kind == kindRetry:
		seen |= sawBackend | sawRetryBegin
	case l.tag == tagBegin && l.kind.isBackend():
		seen |= sawBackend
	case l.tag == tagBegin && l.kind != kindUnknown:
		seen |= sawClient
	case l.tag == tagLink && l.kind == kindRetry:
		seen |= sawRetryLink
	case l.tag == tagLink && l.kind.isBackend():
		seen |= sawMiss
	}
	return seen
}

// tagRules detect the tags that varnishlog -i or -x leaves out. Varnish writes one of
// the records in required before any record in trigger.
var tagRules = []struct {
	tag               string
	trigger, required parsers.Evidence
	signals           parsers.Signals
}{
	{"Begin", sawTimestamp | sawStatus | sawVCLCall, sawClient | sawBackend, allSignals},
	{"*Status", sawRespTimestamp | sawBodyTimestamp, sawStatus, allSignals},
	{"Timestamp", sawStatus, sawTimestamp, timingSignals},
	{"Link", sawRetryBegin, sawRetryLink | sawVCLReturn, retryChainSignals},
	{"BackendOpen", sawBodyTimestamp, sawBackendOpen, backendSignals},
	// VCL can end a fetch before it has a connection or an error.
	{"BackendOpen", sawSuccessStatus, sawBackendOpen | sawVCLReturn, backendSignals},
	{"FetchError", sawErrorTimestamp, sawFetchError | sawVCLReturn, backendSignals},
	{"VCL_call", sawRespTimestamp, sawVCLCall, parsers.SignalStale | parsers.SignalCoalesced | parsers.SignalRateLimit},
	{"Hit", sawHitCall, sawHit, parsers.SignalStale},
	{"*Header", sawStatus, sawHost | sawVCLReturn, parsers.SignalOriginName | parsers.SignalFrontRetries | parsers.SignalFrontHedges},
}

func (f *logFormat) AssessEvidence(seen parsers.Evidence) parsers.Assessment {
	a := assessSides(seen, allSignals)
	var missingTags []string
	for _, rule := range tagRules {
		if seen&rule.trigger != 0 && seen&rule.required == 0 {
			a.Refuted, missingTags = a.Refuted|rule.signals, append(missingTags, rule.tag)
		}
	}
	if missingTags != nil {
		a.Advice = strings.TrimSpace(a.Advice + " The log lacks the tags " + strings.Join(slices.Compact(missingTags), ", ") + ". Run varnishlog without -i, -I, -x and -X.")
	}
	const completeLog = sawVCLReturn | sawBackendOpen | sawStatus | sawTimestamp | sawVCLCall
	a.Proven, a.IsFinal = a.Proven&^a.Refuted, a.IsFinal && a.Refuted == 0 && seen&completeLog == completeLog
	return a
}
