//go:build e2e

package harness

import (
	"context"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// Response is an HTTP response with its complete body.
type Response struct {
	Status int
	Header http.Header
	Body   string
}

// transport reuses no connection, because net/http silently resends a request
// when a reused one fails. It follows no redirect and uses no proxy.
var transport = &http.Transport{DisableKeepAlives: true, DialContext: dialFromSource}

// sourceIPKey is the context key of a request's source address, a net.IP.
type sourceIPKey struct{}

// SetSourceIP makes request connect from ip. Linux accepts any address in 127.0.0.0/8.
func SetSourceIP(request *http.Request, ip string) {
	*request = *request.WithContext(context.WithValue(request.Context(), sourceIPKey{}, net.ParseIP(ip)))
}

func dialFromSource(ctx context.Context, network, addr string) (net.Conn, error) {
	var dialer net.Dialer
	if ip, found := ctx.Value(sourceIPKey{}).(net.IP); found {
		dialer.LocalAddr = &net.TCPAddr{IP: ip}
	}
	return dialer.DialContext(ctx, network, addr)
}

var lastID atomic.Int64

// SendRequest makes one request with no body. Headers are written "Name: value". It
// has an IDHeader that is unique in the test binary, unless one is given.
func SendRequest(t testing.TB, method, url string, headers ...string) Response {
	t.Helper()
	request, err := newRequest(method, url)
	requireNoError(t, err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	response, err := roundTrip(request, waitTimeout)
	requireNoError(t, err)
	return response
}

func newRequest(method, url string) (*http.Request, error) {
	request, err := http.NewRequest(method, url, nil)
	if err == nil {
		request.Header.Set(IDHeader, "r"+strconv.FormatInt(lastID.Add(1), 10))
	}
	return request, err
}

func roundTrip(request *http.Request, timeout time.Duration) (Response, error) {
	ctx, cancel := context.WithTimeout(request.Context(), timeout)
	defer cancel()
	request = request.WithContext(ctx)
	if host := request.Header.Get("Host"); host != "" {
		request.Host = host
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return Response{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return Response{Status: response.StatusCode, Header: response.Header, Body: string(body)}, err
}
