//go:build e2e

package harness

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
)

// maxInFlight bounds the concurrent requests of a load. At the bound, new requests wait.
const maxInFlight = 2000

// LoadOptions describe clients that arrive at a steady rate, independent of response times.
type LoadOptions struct {
	URL     string        // The server. Request n, from 0, is a GET of URL/n with its own IDHeader.
	Rate    float64       // Requests per second.
	Total   int           // Requests to make. 0 continues until Stop.
	Timeout time.Duration // For each try. The default is a minute.
	Retries int           // Additional tries, without backoff and with the same id, after an error or a 5xx.
	// Prepare may change request n before each try, from 1: its method, URL, headers or body.
	// Calls run concurrently.
	Prepare func(n, try int, r *http.Request)
}

// Result is the outcome of one client request.
type Result struct {
	ID        string
	StartedAt time.Time
	Duration  time.Duration // The sum over all tries.
	Tries     int
	Status    int // Of the last try, or 0 if it got no response.
	Err       error
}

// Failed reports whether the client ended with an error or a 5xx.
func (r Result) Failed() bool { return r.Err != nil || r.Status >= http.StatusInternalServerError }

// Load is running traffic.
type Load struct {
	t       testing.TB
	options LoadOptions
	limiter *rate.Limiter
	stop    context.CancelFunc
	done    chan struct{}

	mu      sync.Mutex
	results []Result
}

// StartLoad starts the traffic and returns immediately.
func StartLoad(t testing.TB, options LoadOptions) *Load {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	l := &Load{t: t, options: options, limiter: rate.NewLimiter(0, 1), stop: stop, done: make(chan struct{})}
	l.SetRate(options.Rate)
	go l.run(ctx)
	return l
}

// SetRate changes the requests per second. 0 pauses the load.
func (l *Load) SetRate(perSecond float64) {
	l.limiter.SetLimit(rate.Limit(perSecond))
	// A busy machine delays timers. A burst of 100 ms of requests keeps the mean rate accurate.
	l.limiter.SetBurst(1 + int(perSecond/10+0.5))
}

// Results returns the requests that have ended so far, in that order.
func (l *Load) Results() []Result {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.results)
}

// AwaitResults waits until at least count requests have ended.
func (l *Load) AwaitResults(count int) {
	l.t.Helper()
	WaitUntil(l.t, waitTimeout, func() error {
		if actual := len(l.Results()); actual < count {
			return fmt.Errorf("%d requests have ended, expected at least %d", actual, count)
		}
		return nil
	})
}

// Wait waits until all Total requests have ended, and returns them.
func (l *Load) Wait() []Result {
	<-l.done
	return l.Results()
}

// Stop makes no more requests, waits for those in flight, and returns them all.
func (l *Load) Stop() []Result {
	l.stop()
	return l.Wait()
}

func (l *Load) run(ctx context.Context) {
	defer close(l.done)
	var clients errgroup.Group
	clients.SetLimit(maxInFlight)
	for n := 0; (l.options.Total == 0 || n < l.options.Total) && l.waitForToken(ctx); n++ {
		clients.Go(func() error {
			result := l.runClient(n)
			l.mu.Lock()
			defer l.mu.Unlock()
			l.results = append(l.results, result)
			return nil
		})
	}
	_ = clients.Wait() // Errors are in the results.
}

// waitForToken polls the limiter, so that a new rate takes effect even while the load is paused.
func (l *Load) waitForToken(ctx context.Context) bool {
	for ctx.Err() == nil {
		if l.limiter.Limit() > 0 && l.limiter.Allow() {
			return true
		}
		time.Sleep(5 * time.Millisecond)
	}
	return false
}

func (l *Load) runClient(n int) Result {
	original, err := newRequest(http.MethodGet, fmt.Sprintf("%s/%d", l.options.URL, n))
	result := Result{StartedAt: time.Now(), Err: err}
	if err != nil {
		return result
	}
	for result.Tries == 0 || result.Failed() && result.Tries <= l.options.Retries {
		result.Tries++
		request := original.Clone(context.Background())
		if l.options.Prepare != nil {
			l.options.Prepare(n, result.Tries, request)
		}
		response, err := roundTrip(request, cmp.Or(l.options.Timeout, waitTimeout))
		result.ID, result.Status, result.Err = request.Header.Get(IDHeader), response.Status, err
	}
	result.Duration = time.Since(result.StartedAt)
	return result
}
