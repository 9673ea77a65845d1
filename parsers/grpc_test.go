package parsers_test

import (
	"testing"

	"retry-exporter/parsers"
)

func TestConvertGRPCStatus(t *testing.T) {
	for text, expected := range map[string]int{
		"0": 200, "14": 503, "16": 401, "OK": 200, "DeadlineExceeded": 504, "DEADLINE_EXCEEDED": 504, "CANCELLED": 499, "Unavailable": 503,
		"": 0, "-": 0, "17": 0, "140": 0, "Deadline": 0, "InvalidCode": 0,
	} {
		if actual := parsers.ConvertGRPCStatus([]byte(text)); actual != expected {
			t.Errorf("%q: got %d, expected %d", text, actual, expected)
		}
	}
}
