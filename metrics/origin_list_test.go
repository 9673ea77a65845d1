package metrics

import (
	"fmt"
	"testing"
	"time"

	"retry-exporter/parsers"
)

func compileOriginList(t *testing.T, mergeUnlisted bool, origins ...ListedOrigin) *OriginList {
	t.Helper()
	list, err := NewOriginList(origins, mergeUnlisted)
	if err != nil {
		t.Fatal(err)
	}
	return list
}

func TestResolveName(t *testing.T) {
	list := compileOriginList(t, true,
		ListedOrigin{Name: "shop", Match: []string{"shield", "*.shop.example", "httproute/shop/*", "[::1]:80"}},
		ListedOrigin{Name: "admin", Match: []string{"admin.shop.example", "_*"}})
	for logged, expected := range map[string]string{
		"shop": "shop", "Shield": "shop", "a.b.shop.example": "shop", "httproute/shop/cart/rule/0": "shop", "[::1]:80": "shop",
		"admin.shop.example": "admin", "shop.example": Other, "shields": Other, parsers.LocalOrigin: parsers.LocalOrigin,
	} {
		if actual := list.resolveName(logged); actual != expected {
			t.Errorf("resolveName(%q) = %q, expected %q", logged, actual, expected)
		}
	}
}

func TestListedOriginsHaveLabelsAndAreNeverEvicted(t *testing.T) {
	list := compileOriginList(t, false, ListedOrigin{Name: "shop", Match: []string{"www*"}, Labels: map[string]string{"team": "storefront"}})
	a := NewAggregator(Options{Limits: Limits{Origins: 2, Series: 50_000, IdleExpiry: time.Hour}, Origins: list})
	addRequests(a, "first", 100)
	addRequests(a, "second", 200)
	addRequests(a, "www1", 1)
	addRequests(a, "www2", 1)
	expectSeries(t, a, OriginAttempts, "second 200; shop storefront 2")
	for i := range 20 {
		addRequests(a, fmt.Sprint("invalid", i), 200)
	}
	if counts := countRequestsByOrigin(a); counts["shop"] != 2 || counts["invalid19"] == 0 {
		t.Errorf("requests by origin: %v", counts)
	}
}

func TestReloadEndsTheSeriesOfRenamedOrigins(t *testing.T) {
	a := newAggregator()
	addRequests(a, "shield", 3)
	addRequests(a, "search", 2)
	a.Reconfigure(Options{Limits: DefaultLimits, Origins: compileOriginList(t, false, ListedOrigin{Name: "shop", Match: []string{"shield"}})}, parsers.AllSignals)
	addRequests(a, "shield", 1)
	expectSeries(t, a, OriginAttempts, "search 2; shop 1")

	a.Reconfigure(Options{Limits: DefaultLimits}, parsers.AllSignals)
	addRequests(a, "shield", 1)
	expectSeries(t, a, OriginAttempts, "search 2; shield 1")
}
