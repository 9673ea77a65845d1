package varnish

import (
	"regexp"
	"strings"

	"retry-exporter/parsers"
)

// keyAliases holds, for a key of RetryFormat, the other names of its field.
var keyAliases = map[string]string{
	"side":         "varnish_side vinyl_side",
	"vxid":         "varnish_vxid vinyl_vxid xid",
	"parent":       "parent_vxid",
	"reason":       "begin_reason",
	"status":       "status_code response_status http_status",
	"handling":     "varnish_handling vinyl_handling cache_handling",
	"backend":      "backend_name",
	"first_status": "beresp_status",
	"method":       "request_method http_method",
	"host":         "http_host request_host vhost",
	"path":         "url uri request_uri",
	"budget":       "retry_budget",
	"no_retry":     "x-no-retry",
	"attempt":      "x-envoy-attempt-count",
	"id":           "x-request-id request_id",
	"key":          "idempotency-key",
}

var (
	numberValue = regexp.MustCompile(`^-?\d+(\.\d+)?$`)
	// valuesByKey holds the patterns of the keys that other programs use too.
	valuesByKey = map[string]*regexp.Regexp{
		"side":     regexp.MustCompile(`^[bc]$`),
		"vxid":     numberValue,
		"parent":   numberValue,
		"start":    numberValue,
		"status":   regexp.MustCompile(`^\d{1,3}$`),
		"reason":   regexp.MustCompile(`^[a-z_]+$`),
		"handling": regexp.MustCompile(`^(hit|miss|pass|pipe|synth|hitmiss|hitpass)$`),
	}
)

var vocabulary = parsers.Vocabulary{
	Heads: []string{DefaultFormat},
	Terms: append(listRecommendedTerms(),
		parsers.Term{Field: "%{Varnish:hitmiss}x", Keys: "hitmiss varnish_hitmiss vinyl_hitmiss", Values: regexp.MustCompile(`^(hit|miss)$`), IdentifiesProxy: true},
		parsers.Term{Field: "%{Varnish:time_firstbyte}x", Keys: "time_firstbyte varnish_time_firstbyte", Values: numberValue, IdentifiesProxy: true},
		parsers.Term{Field: "%{VSL:Begin}x", Keys: "begin", Values: regexp.MustCompile(`^(be)?req \d+ \w+`), NeedsValue: true},
		parsers.Term{Field: "%{VCL_Log:pool}x", Keys: "pool director"},
		parsers.Term{Field: "%{X-Forwarded-For}i", Keys: "x-forwarded-for http_x_forwarded_for xff client"},
		parsers.Term{Field: "%h", Keys: "remote_addr remote_ip remote_host client_ip"},
		parsers.Term{Field: "%D", Keys: "duration_us duration_usec time_us request_time_us", Values: numberValue},
		parsers.Term{Field: "%{%Y-%m-%dT%H:%M:%S%z}t", Keys: "timestamp time ts", Values: regexp.MustCompile(`^\d{4}-\d\d-\d\dT[\d:]{8}[+-]\d{4}$`), NeedsValue: true},
		parsers.Term{Field: "%t", Keys: "timestamp time ts", Values: regexp.MustCompile(`^\[\d\d/\w{3}/[\d:]{13} [+-]\d{4}\]$`), NeedsValue: true},
	),
	FormatIgnoredField: func(string) string { return "%{Ignored}i" },
}

func listRecommendedTerms() (terms []parsers.Term) {
	for pair := range strings.FieldsSeq(RetryFormat) {
		key, directive, _ := strings.Cut(pair, "=")
		terms = append(terms, parsers.Term{Field: strings.Trim(directive, `"`), Keys: key + " " + keyAliases[key], Values: valuesByKey[key],
			IdentifiesProxy: strings.HasPrefix(directive, "%{Varnish:")})
	}
	return terms
}
