package runbooks

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
)

func getPage(path string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	Handler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	return response
}

func TestServesAPageAsHTML(t *testing.T) {
	page := getPage("/runbooks/RetryStorm")
	if got := page.Header().Get("Content-Type"); page.Code != http.StatusOK || got != "text/html; charset=utf-8" {
		t.Fatalf("status %d, type %q", page.Code, got)
	}
	for _, expected := range []string{"<title>RetryStorm</title>", `<h2 id="mitigation">`, "<table>", "origin=&quot;ORIGIN&quot;"} {
		if !strings.Contains(page.Body.String(), expected) {
			t.Errorf("the page does not contain %s", expected)
		}
	}
}

func TestServesOnlyMarkdownPages(t *testing.T) {
	for _, name := range []string{"Nothing", "runbooks.go", "..%2FREADME", "RetryStorm/more", "%3Cscript%3E"} {
		if page := getPage("/runbooks/" + name); page.Code != http.StatusNotFound || strings.Contains(page.Body.String(), "script") {
			t.Errorf("%s: status %d, %q", name, page.Code, page.Body)
		}
	}
}

func TestEveryPageIsInTheIndexAndItsLinksWork(t *testing.T) {
	files, err := pages.ReadDir(".")
	if err != nil {
		t.Fatal(err)
	}
	listing, links := getPage("/runbooks/").Body.String(), regexp.MustCompile(`href="([^"]*)"`)
	for _, file := range files {
		name := strings.TrimSuffix(file.Name(), ".md")
		if name != indexPage && !strings.Contains(listing, `href="`+file.Name()+`"`) {
			t.Errorf("the index has no link to %s", name)
		}
		pageURL := &url.URL{Path: "/runbooks/" + name}
		for _, link := range links.FindAllStringSubmatch(getPage(pageURL.Path).Body.String(), -1) {
			target, err := pageURL.Parse(link[1])
			if err != nil {
				t.Fatal(err)
			}
			if target.Path == "/" || target.Scheme == "data" { // The live page, and the icon.
				continue
			}
			page := getPage(target.Path)
			if page.Code != http.StatusOK || target.Fragment != "" && !strings.Contains(page.Body.String(), `id="`+target.Fragment+`"`) {
				t.Errorf("%s: the link to %s is broken", name, link[1])
			}
		}
	}
}
