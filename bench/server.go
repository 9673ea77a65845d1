package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
)

// waitTimeout bounds the wait for readiness and for exact counts.
const waitTimeout = 10 * time.Second

// server is a running exporter or mtail.
type server struct {
	// ctx is cancelled when the process exits.
	ctx  context.Context
	proc procfs.Proc
	url  string
	stop func()
	// killAndRestart ends the process with SIGKILL, and starts it again.
	killAndRestart func() (*server, error)
	// checkCounts compares a scrape with the expected counts.
	checkCounts func(traffic.Truth, model.Vector) error
}

func findFreePort() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer listener.Close()
	_, port, err := net.SplitHostPort(listener.Addr().String())
	return port, err
}

// startExporter follows the logs, and returns once no line can be missed.
func (b *bench) startExporter(f traffic.Format, logs ...string) (*server, error) {
	return b.startBinary(b.binary, f, logs...)
}

// startBinary is startExporter for any build of the exporter.
func (b *bench) startBinary(binary string, f traffic.Format, logs ...string) (*server, error) {
	port, err := findFreePort()
	if err != nil {
		return nil, err
	}
	args := slices.Concat([]string{"run", "--web.listen-address=127.0.0.1:" + port}, buildSourceFlags(f), logs)
	return b.startServer(binary, args, port, func(s *server) error { return s.getPath("/-/ready", discardBody) })
}

func (b *bench) startServer(program string, args []string, port string, ready func(*server) error) (*server, error) {
	output, err := os.CreateTemp(b.dir, "output")
	if err != nil {
		return nil, err
	}
	defer output.Close()
	ctx, cancel := context.WithCancelCause(b.ctx)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(cmd.Environ(), "STATE_DIRECTORY="+b.dir)
	cmd.Stderr, cmd.WaitDelay = output, 5*time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := cmd.Start(); err != nil {
		cancel(nil)
		return nil, err
	}
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = cmd.Wait() // ProcessState has the exit status.
		stderr, _ := os.ReadFile(output.Name())
		cancel(fmt.Errorf("%s ended with %s:\n%s", program, cmd.ProcessState, stderr))
	}()
	s := &server{ctx: ctx, url: "http://127.0.0.1:" + port, stop: func() { cancel(nil); <-exited }, checkCounts: traffic.Truth.Check}
	s.killAndRestart = func() (*server, error) {
		if err := cmd.Process.Kill(); err != nil {
			return nil, err
		}
		<-exited
		return b.startServer(program, args, port, ready)
	}
	if s.proc, err = procfs.NewProc(cmd.Process.Pid); err == nil {
		err = s.waitUntil(waitTimeout, func() error { return ready(s) })
	}
	if err != nil {
		s.stop()
		return nil, err
	}
	return s, nil
}

// waitUntil polls until check returns nil, and returns its last error after timeout.
func (s *server) waitUntil(timeout time.Duration, check func() error) error {
	deadline := time.Now().Add(timeout)
	for {
		err := check()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		if err := s.sleep(10 * time.Millisecond); err != nil {
			return err
		}
	}
}

func (s *server) sleep(d time.Duration) error {
	select {
	case <-s.ctx.Done():
		return context.Cause(s.ctx)
	case <-time.After(d):
		return nil
	}
}

// awaitTruth waits until the scraped counts are exact.
func (s *server) awaitTruth(truth traffic.Truth) error {
	return s.waitUntil(waitTimeout, func() error {
		samples, err := s.scrapeMetrics()
		if err != nil {
			return err
		}
		return s.checkCounts(truth, samples)
	})
}

// awaitEdgeRequests waits for a scrape with the expected number of edge requests, and returns it.
func (s *server) awaitEdgeRequests(expected int) (samples model.Vector, err error) {
	err = s.waitUntil(waitTimeout, func() (err error) {
		samples, err = s.scrapeMetrics()
		if actual := int(sumMetric(samples, metrics.EdgeRequests)); err == nil && actual != expected {
			return fmt.Errorf("%s is %d, expected %d", metrics.EdgeRequests, actual, expected)
		}
		return err
	})
	return samples, err
}

func (s *server) getPath(path string, read func(io.Reader) error) error {
	request, err := http.NewRequestWithContext(s.ctx, http.MethodGet, s.url+path, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s returned %s", path, response.Status)
	}
	return read(response.Body)
}

func discardBody(r io.Reader) error {
	_, err := io.Copy(io.Discard, r)
	return err
}

// scrapeMetrics fails on any text that Prometheus could not parse.
func (s *server) scrapeMetrics() (samples model.Vector, err error) {
	err = s.getPath("/metrics", func(body io.Reader) error {
		parser := expfmt.NewTextParser(model.UTF8Validation)
		families, err := parser.TextToMetricFamilies(body)
		if err == nil {
			samples, err = expfmt.ExtractSamples(&expfmt.DecodeOptions{}, slices.Collect(maps.Values(families))...)
		}
		return err
	})
	return samples, err
}

// sumMetric returns the sum of metric's series.
func sumMetric(samples model.Vector, metric string) (sum float64) {
	for _, s := range samples {
		if string(s.Metric[model.MetricNameLabel]) == metric {
			sum += float64(s.Value)
		}
	}
	return sum
}

// usage is a process's cumulative resource usage. Memory is resident, in MiB.
type usage struct {
	cpu                time.Duration
	memory, peakMemory float64
	descriptorCount    int
}

func (s *server) readUsage() (usage, error) {
	// The id that clock_getcpuclockid(3) returns. This clock counts nanoseconds,
	// where /proc counts ticks of 10 ms.
	var cpu unix.Timespec
	clockErr := unix.ClockGettime(int32(^s.proc.PID<<3|2), &cpu)
	status, statusErr := s.proc.NewStatus()
	descriptorCount, descriptorsErr := s.proc.FileDescriptorsLen()
	return usage{
		cpu:    time.Duration(cpu.Nano()),
		memory: float64(status.VmRSS) / mebibyte, peakMemory: float64(status.VmHWM) / mebibyte,
		descriptorCount: descriptorCount,
	}, errors.Join(clockErr, statusErr, descriptorsErr)
}

// measureCPUPercent runs work, and returns the percentage of a core that the process used during it.
func (s *server) measureCPUPercent(work func() error) (float64, error) {
	before, beforeErr := s.readUsage()
	startServer := time.Now()
	err := work()
	after, afterErr := s.readUsage()
	return 100 * (after.cpu - before.cpu).Seconds() / time.Since(startServer).Seconds(), errors.Join(err, beforeErr, afterErr)
}
