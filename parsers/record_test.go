package parsers_test

import (
	"testing"

	"retry-exporter/parsers"
)

func TestLinkIsReusedAcrossReset(t *testing.T) {
	type firstLink struct{ id int }
	type secondLink struct{ id int }
	var r parsers.Record
	link := r.Link[firstLink]()
	link.id = 7
	if r.Reset(); r.Link[firstLink]() != link {
		t.Error("Reset replaced the link")
	}
	if actual := r.Link[secondLink]().id; actual != 0 {
		t.Errorf("a link of another type has id %d, expected 0", actual)
	}
}
