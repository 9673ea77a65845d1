//go:build e2e

package harness

import (
	"cmp"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"
)

// IDHeader correlates the deliveries of one request.
const IDHeader = "X-Request-Id"

// Outcome is how a delivery ended.
type Outcome string

// The outcomes.
const (
	Pending       Outcome = "pending" // Still queued, or being processed.
	Responded     Outcome = "responded"
	ClientAborted Outcome = "client_aborted" // The client disconnected before the response.
	Reset         Outcome = "reset"
)

// Delivery is one request as an origin received it.
type Delivery struct {
	Pool      string
	Host      int // An index into Origin.Addrs.
	Method    string
	Path      string
	Header    http.Header
	ID        string // The value of IDHeader.
	Try       int    // 1 for the first delivery of ID to this pool, and for any without an ID.
	ArrivedAt time.Time

	QueueTime  time.Duration // For a worker. Set when it gets one.
	FinishedAt time.Time     // Zero while Pending.
	Status     int           // Of the reply, even if the client disconnected before it.
	Outcome    Outcome
}

// Reply specifies how an origin handles a delivery. The zero value responds 200 immediately.
type Reply struct {
	Delay  time.Duration // Service time, applied first. It occupies a worker even if the client has disconnected, as in a real server.
	Hang   bool          // Then never respond, and occupy the worker until the client disconnects.
	Reset  bool          // Then reset the connection.
	Status int
	Header http.Header
	Body   string
}

// Behaviour decides the reply when a delivery gets a worker. Calls run concurrently.
type Behaviour func(Delivery) Reply

// OriginOptions describe one pool.
type OriginOptions struct {
	Pool      string
	Hosts     int       // Addresses to listen on. The default is 1.
	Workers   int       // For the whole pool; the other deliveries queue in order. 0 is no limit.
	Behaviour Behaviour // The default responds 200.
}

// Origin is a scripted pool of HTTP servers. Its record of deliveries is the
// ground truth that tests compare with; a refused connect is not in it.
type Origin struct {
	Addrs []string

	pool    string
	servers []*http.Server
	workers chan struct{}
	stopped <-chan struct{}

	mu         sync.Mutex
	behaviour  Behaviour
	deliveries Deliveries
	tries      map[string]int
}

// StartOrigin starts a pool.
func StartOrigin(t testing.TB, options OriginOptions) *Origin {
	t.Helper()
	o := &Origin{pool: options.Pool, behaviour: options.Behaviour, stopped: t.Context().Done(), tries: map[string]int{}}
	if options.Workers > 0 {
		o.workers = make(chan struct{}, options.Workers)
	}
	for host := range max(options.Hosts, 1) {
		addr := ReserveAddr(t) // No other server gets the port after CloseHost.
		o.Addrs = append(o.Addrs, addr)
		o.servers = append(o.servers, startServerAt(t, addr, func(w http.ResponseWriter, r *http.Request) { o.serveRequest(host, w, r) }))
	}
	return o
}

// StartHTTPServer runs an HTTP handler until the test ends, and returns its address.
func StartHTTPServer(t testing.TB, handler http.HandlerFunc) string {
	t.Helper()
	return startServerAt(t, "127.0.0.1:0", handler).Addr
}

func startServerAt(t testing.TB, addr string, handler http.HandlerFunc) *http.Server {
	t.Helper()
	listener, err := net.Listen("tcp", addr)
	requireNoError(t, err)
	server := &http.Server{Addr: listener.Addr().String(), Handler: handler}
	go func() { _ = server.Serve(listener) }() // Returns on Close.
	t.Cleanup(func() { server.Close() })
	return server
}

// CloseHost closes the connections of the host at Addrs[index], which then refuses new ones.
func (o *Origin) CloseHost(index int) { o.servers[index].Close() }

// SetBehaviour changes the behaviour, also for deliveries that are already queued.
func (o *Origin) SetBehaviour(behaviour Behaviour) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.behaviour = behaviour
}

// Deliveries returns a copy of the record, in order of arrival.
func (o *Origin) Deliveries() Deliveries {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.deliveries)
}

func (o *Origin) serveRequest(host int, w http.ResponseWriter, r *http.Request) {
	index := o.recordArrival(host, r)
	_, _ = io.Copy(io.Discard, r.Body) // net/http detects a client disconnect only after the body is read.
	if o.workers != nil {
		o.workers <- struct{}{}
		defer func() { <-o.workers }()
	}
	reply := o.chooseReply(index)
	select {
	case <-time.After(reply.Delay):
	case <-o.stopped:
	}
	if reply.Hang {
		<-r.Context().Done()
	}
	// The record is complete before the client can receive the reply.
	switch {
	case r.Context().Err() != nil:
		o.recordOutcome(index, ClientAborted, reply.Status)
	case reply.Reset:
		o.recordOutcome(index, Reset, reply.Status)
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_ = conn.(*net.TCPConn).SetLinger(0) // On failure the client sees a normal close.
			conn.Close()
		}
	default:
		o.recordOutcome(index, Responded, reply.Status)
		maps.Copy(w.Header(), reply.Header)
		w.WriteHeader(reply.Status)
		_, _ = io.WriteString(w, reply.Body)
	}
}

func (o *Origin) recordArrival(host int, r *http.Request) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	id := r.Header.Get(IDHeader)
	try := o.tries[id] + 1
	if id != "" {
		o.tries[id] = try
	}
	o.deliveries = append(o.deliveries, Delivery{
		Pool: o.pool, Host: host, Method: r.Method, Path: r.URL.Path, Header: r.Header,
		ID: id, Try: try, ArrivedAt: time.Now(), Outcome: Pending,
	})
	return len(o.deliveries) - 1
}

func (o *Origin) chooseReply(index int) (reply Reply) {
	o.mu.Lock()
	o.deliveries[index].QueueTime = time.Since(o.deliveries[index].ArrivedAt)
	delivery, behaviour := o.deliveries[index], o.behaviour
	o.mu.Unlock()
	if behaviour != nil {
		reply = behaviour(delivery)
	}
	if !reply.Hang && !reply.Reset {
		reply.Status = cmp.Or(reply.Status, http.StatusOK)
	}
	return reply
}

func (o *Origin) recordOutcome(index int, outcome Outcome, status int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	d := &o.deliveries[index]
	d.FinishedAt, d.Outcome, d.Status = time.Now(), outcome, status
}

// Deliveries is an origin's record, or a part of it.
type Deliveries []Delivery

// Attempts counts the deliveries.
func (ds Deliveries) Attempts() int { return len(ds) }

// Retries counts the deliveries whose request had been delivered before.
func (ds Deliveries) Retries() int {
	return len(ds.Filter(func(d Delivery) bool { return d.Try > 1 }))
}

// Filter returns the deliveries that keep accepts.
func (ds Deliveries) Filter(keep func(Delivery) bool) Deliveries {
	return slices.DeleteFunc(slices.Clone(ds), func(d Delivery) bool { return !keep(d) })
}

// Since returns the deliveries that arrived at or after start.
func (ds Deliveries) Since(start time.Time) Deliveries {
	return ds.Filter(func(d Delivery) bool { return !d.ArrivedAt.Before(start) })
}
