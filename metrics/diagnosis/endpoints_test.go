package diagnosis

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestIDLikeSegmentsAreWildcards(t *testing.T) {
	for path, expected := range map[string]string{
		"/": "/", "/api/v2/oauth2/token": "/api/v2/oauth2/token", "/static/app.min.js": "/static/app.min.js",
		"/shop.checkout.v1.CheckoutService/PlaceOrder": "/shop.checkout.v1.CheckoutService/PlaceOrder",
		"/orders/7/invoice":                            "/orders/*/invoice",
		"/u/123e4567-e89b-12d3-a456-426614174000":      "/u/*",
		"/commit/deadbe9f":                             "/commit/*",
		"/mail/jane@example.com":                       "/mail/*",
		"/reset/xKqPzRtYwLmNbVcD":                      "/reset/*",
		"/a;jsessionid=x/%20":                          "/*/*",
		"/a/b/c/d/e/f/g/h":                             "/a/b/c/d/e/f/*",
	} {
		if actual := formatTemplate(splitPath(path), -1); actual != expected {
			t.Errorf("%s gives %s, expected %s", path, actual, expected)
		}
	}
}

func TestSegmentsThatDoNotMatterAreWildcards(t *testing.T) {
	for _, nameCount := range []int{3, 30, 300} {
		var observations []observation
		for i := range 300 {
			name := fmt.Sprintf("%c%c", 'g'+i%nameCount%20, 'g'+i%nameCount/20)
			observations = append(observations,
				observation{path: "/users/" + name + "/avatar", failed: true, weight: 1}, observation{path: "/users/" + name + "/posts", weight: 1})
		}
		if found := buildAttribution(observations).findSubject(false); found.subject.Value != "/users/*/avatar" {
			t.Errorf("with %d names the subject is %+v", nameCount, found)
		}
	}
}

func FuzzEndpoints(f *testing.F) {
	f.Add("/orders/7/invoice\n/orders//\xff\n*\n/")
	f.Fuzz(func(t *testing.T, paths string) {
		var observations []observation
		for i, path := range strings.Split(strings.Repeat(paths+"\n", minSegmentCount), "\n") {
			observations = append(observations, observation{path: path, failed: i%2 == 0, weight: 1})
		}
		sampled := buildAttribution(observations)
		for _, share := range append(sampled.endpoints.listTopValues(), sampled.findSubject(false).subject) {
			if !utf8.ValidString(share.Value) || strings.ContainsAny(share.Value, "?=@% \n") || !(share.Failures >= 0 && share.Failures <= 1) {
				t.Errorf("%q gives %+v", paths, share)
			}
		}
	})
}
