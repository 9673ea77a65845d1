package envoy

import (
	"slices"
	"strings"

	"retry-exporter/internal/audit"
)

// messageType is a protobuf message type of Envoy's API. Its value is the name used in findings.
type messageType string

const (
	messageBootstrap         messageType = "the bootstrap"
	messageListener          messageType = "a listener"
	messageConnectionManager messageType = "an HTTP connection manager"
	messageRouter            messageType = "the router filter"
	messageRouteConfig       messageType = "a route_config"
	messageVirtualHost       messageType = "a virtual host"
	messageRouteEntry        messageType = "an entry of routes"
	messageRouteAction       messageType = "a route action (route:)"
	messageWeightedCluster   messageType = "a weighted cluster"
	messageCluster           messageType = "a cluster"
	messageRetryPolicy       messageType = "a retry_policy"
	messageBackOff           messageType = "a retry_back_off"
	messageHedgePolicy       messageType = "a hedge_policy"
	messageCircuitBreakers   messageType = "circuit_breakers"
	messageThresholds        messageType = "an entry of circuit_breakers.thresholds"
	messageRetryBudget       messageType = "a retry_budget"
	messageOutlierDetection  messageType = "outlier_detection"
)

// fieldsByMessage lists the retry-related fields of each message type. The list is complete for
// the types in fullyListedMessages.
var fieldsByMessage = []struct {
	messageType messageType
	fields      []string
}{
	{messageRouteAction, strings.Fields("retry_policy hedge_policy timeout")},
	{messageVirtualHost, strings.Fields("retry_policy hedge_policy include_request_attempt_count include_is_timeout_retry_header")},
	{messageCluster, strings.Fields("circuit_breakers outlier_detection health_checks connect_timeout")},
	{messageRetryPolicy, strings.Fields(`retry_on num_retries per_try_timeout per_try_idle_timeout retry_priority retry_host_predicate
		retry_options_predicates host_selection_retry_max_attempts retriable_status_codes retry_back_off
		rate_limited_retry_back_off retriable_headers retriable_request_headers refresh_cluster_on_retry`)},
	{messageBackOff, strings.Fields("base_interval max_interval")},
	{messageHedgePolicy, strings.Fields("hedge_on_per_try_timeout initial_requests additional_request_chance")},
	{messageCircuitBreakers, strings.Fields("thresholds per_host_thresholds")},
	{messageThresholds, strings.Fields("max_connections max_pending_requests max_requests max_retries retry_budget track_remaining max_connection_pools")},
	{messageRetryBudget, strings.Fields("budget_percent min_retry_concurrency budget_interval")},
	{messageOutlierDetection, strings.Fields("max_ejection_percent consecutive_5xx base_ejection_time")},
}

var fullyListedMessages = []messageType{messageRetryPolicy, messageBackOff, messageHedgePolicy, messageCircuitBreakers, messageThresholds, messageRetryBudget}

var listFields = []string{"thresholds", "retry_host_predicate", "retriable_status_codes", "retriable_headers", "retriable_request_headers"}

// nestedMessages maps a field name and its owner's message type to the field's message type. The
// owner "" matches any. Other messages have fields with the same names and other meanings.
var nestedMessages = map[string]map[messageType]messageType{
	"static_resources": {messageBootstrap: messageBootstrap},
	"listeners":        {messageBootstrap: messageListener},
	"route_config":     {messageConnectionManager: messageRouteConfig},
	"virtual_hosts":    {"": messageVirtualHost},
	"routes":           {messageVirtualHost: messageRouteEntry},
	"route":            {messageRouteEntry: messageRouteAction},
	"retry_policy":     {messageRouteAction: messageRetryPolicy, messageVirtualHost: messageRetryPolicy},
	"hedge_policy":     {messageRouteAction: messageHedgePolicy, messageVirtualHost: messageHedgePolicy},
	"retry_back_off":   {messageRetryPolicy: messageBackOff},
	"circuit_breakers": {messageCluster: messageCircuitBreakers},
	"thresholds":       {messageCircuitBreakers: messageThresholds},
	"retry_budget":     {messageThresholds: messageRetryBudget},

	"outlier_detection": {messageCluster: messageOutlierDetection},
}

// getMessageType returns "" for a mapping of any other kind.
func getMessageType(n *Node) messageType {
	switch {
	case n == nil || n.IsList():
		return ""
	case n.IsCluster():
		return messageCluster
	case n.IsConnectionManager():
		return messageConnectionManager
	case n.Type() == "Router":
		return messageRouter
	case n.Parent == nil:
		return messageBootstrap
	case n.GetFieldName() == "clusters" && n.GetOwner().Key == "weighted_clusters" && getMessageType(n.GetOwner().Parent) == messageRouteAction:
		return messageWeightedCluster
	}
	byOwner := nestedMessages[n.GetFieldName()]
	if byOwner == nil || byOwner[""] != "" {
		return byOwner[""]
	}
	return byOwner[getMessageType(n.GetOwner())]
}

// findOwnerMessages returns the message types that have the field key.
func findOwnerMessages(key string) (ownerMessages []string) {
	for _, entry := range fieldsByMessage {
		if slices.Contains(entry.fields, key) {
			ownerMessages = append(ownerMessages, string(entry.messageType))
		}
	}
	return ownerMessages
}

// checkFields reports the fields of n that its message type does not have.
func (a *auditor) checkFields(n *Node) {
	if len(n.Children) == 0 {
		return
	}
	currentType := getMessageType(n)
	if currentType == "" {
		return
	}
	for _, field := range n.Children {
		switch ownerMessages := findOwnerMessages(field.Key); {
		case slices.Contains(ownerMessages, string(currentType)):
			if slices.Contains(listFields, field.Key) && !field.IsList() {
				a.Report(audit.NotAList, field.Pos, "Start the entry with a dash.", "%s must be a list, and not every Envoy accepts a single value in its place", field.Key)
			}
		case ownerMessages != nil:
			a.Report(audit.MisplacedField, field.Pos, "Move it to "+audit.JoinAlternatives(ownerMessages)+".",
				"%s is not a field of %s: Envoy rejects the config, or ignores the field if unknown fields are allowed", field.Key, currentType)
		case slices.Contains(fullyListedMessages, currentType) && (currentType != messageThresholds || field.Key != "priority"):
			a.Report(audit.NotAudited, field.Pos, "Correct its name. If your Envoy has this field, waive the finding.", "%s is not a known field of %s", field.Key, currentType)
		}
	}
}
