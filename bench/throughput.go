package main

import (
	"bufio"
	_ "embed"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"retry-exporter/internal/traffic"
)

//go:embed baseline.mtail
var mtailProgram []byte

// memoryTarget is the maximum resident memory while following one log, in MiB.
const memoryTarget = 40

// benchTarget is a program under test, and the transport that delivers logs to it.
type benchTarget struct {
	name   string
	format traffic.Format
	// start returns the ready program, and a function that sends it a log.
	start        func() (_ *server, send func(*logFile) error, _ error)
	writeLog     func(requestCount int) (*logFile, error)
	requestCount int
}

// newTarget returns a target on the large steady log.
func (b *bench) newTarget(name string, f traffic.Format, start func() (*server, func(*logFile) error, error)) benchTarget {
	return benchTarget{name, f, start, func(requestCount int) (*logFile, error) { return b.writeSteadyLog(f, requestCount) }, b.requestCount}
}

// limitRequests returns the target with a shorter log, for lines that are long or slow.
func (target benchTarget) limitRequests(requestCount int) benchTarget {
	target.requestCount = requestCount
	return target
}

// rewriteLog returns target under another name, with rewrite applied to each line of its log.
func (target benchTarget) rewriteLog(name string, rewrite func(line []byte, lineNumber int) []byte) benchTarget {
	writeLog := target.writeLog
	target.name, target.writeLog = name, func(requestCount int) (*logFile, error) {
		original, err := writeLog(requestCount)
		if err != nil {
			return nil, err
		}
		defer original.remove()
		log := original.deriveLog("." + name)
		return log, rewriteFile(log.path, original.path, rewrite)
	}
	return target
}

// newFileTarget returns a target in which the exporter tails a file.
func (b *bench) newFileTarget(f traffic.Format) benchTarget {
	return b.newTailTarget(f.Name, f, func(path string) (*server, error) { return b.startExporter(f, path) })
}

func (b *bench) newTailTarget(name string, f traffic.Format, start func(path string) (*server, error)) benchTarget {
	return b.newTarget(name, f, func() (*server, func(*logFile) error, error) {
		s, file, err := b.startTailing(start)
		return s, func(l *logFile) error { return appendFile(file, l.path) }, err
	})
}

// startTailing starts a program on an empty file, which is removed when it is stopped.
func (b *bench) startTailing(start func(path string) (*server, error)) (*server, *os.File, error) {
	file, err := os.CreateTemp(b.dir, "access-*.log")
	if err != nil {
		return nil, nil, err
	}
	s, err := start(file.Name())
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	s.removeOnStop(file)
	return s, file, nil
}

// removeOnStop makes s.stop also close and delete files.
func (s *server) removeOnStop(files ...*os.File) {
	stop := s.stop
	s.stop = func() {
		stop()
		for _, file := range files {
			file.Close()
			os.Remove(file.Name())
		}
	}
}

func (b *bench) newMtailTarget() benchTarget {
	return b.newTailTarget("mtail", traffic.NginxCustom, func(path string) (*server, error) {
		if _, err := exec.LookPath("mtail"); err != nil {
			return nil, errors.New("mtail is the baseline: install it (Debian: mtail)")
		}
		program := filepath.Join(b.dir, "baseline.mtail")
		port, err := findFreePort()
		if err = errors.Join(err, os.WriteFile(program, mtailProgram, 0o600)); err != nil {
			return nil, err
		}
		args := []string{"--address=127.0.0.1", "--port=" + port, "--progs=" + program, "--logs=" + path, "--logtostderr"}
		// mtail opens its logs before it serves.
		s, err := b.startServer("mtail", args, port, func(s *server) error { return s.getPath("/metrics", discardBody) })
		if err != nil {
			return nil, err
		}
		s.checkCounts = traffic.Truth.CheckBaseCounters // baseline.mtail exports no signals.
		return s, nil
	}).limitRequests(b.requestCount / 10)
}

// newSyslogTarget sends Nginx's messages over TCP, or as datagrams on a unix socket.
// UDP would drop most of what is sent this fast.
func (b *bench) newSyslogTarget(scheme string) benchTarget {
	f := traffic.WrapInSyslog(traffic.NginxCustom)
	return b.newTarget("syslog-"+scheme, f, func() (*server, func(*logFile) error, error) {
		port, err := findFreePort()
		if err != nil {
			return nil, nil, err
		}
		address, send := "127.0.0.1:"+port, sendStream
		if scheme == "unix" {
			address, send = filepath.Join(b.dir, port+".sock"), sendDatagrams
		}
		s, err := b.startExporter(f, scheme+"://"+address)
		return s, func(l *logFile) error { return send(address, l.path) }, err
	}).limitRequests(b.requestCount / 2)
}

func sendStream(address, path string) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	return errors.Join(appendFile(conn, path), conn.Close())
}

func sendDatagrams(address, path string) error {
	conn, err := net.Dial("unixgram", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		if _, err := conn.Write(lines.Bytes()); err != nil {
			return err
		}
	}
	return lines.Err()
}

// measureRun returns the resource usage of a new process from the log's first byte until
// it is idle. Scrapes come later, so that their cost is excluded.
func (target benchTarget) measureRun(log *logFile) (usage, error) {
	s, send, err := target.start()
	if err != nil {
		return usage{}, err
	}
	defer s.stop()
	before, err := s.readUsage()
	if err = errors.Join(err, send(log)); err != nil {
		return usage{}, err
	}
	after, err := s.waitUntilIdle()
	if err = errors.Join(err, s.awaitTruth(log.truth)); err != nil {
		return usage{}, err
	}
	final, err := s.readUsage()
	return usage{cpu: after.cpu - before.cpu, peakMemory: final.peakMemory}, err
}

// waitUntilIdle waits until the process has used under 1% of a core for longer than
// the file polling interval of both mtail and the exporter.
func (s *server) waitUntilIdle() (usage, error) {
	const idleInterval = 300 * time.Millisecond
	for {
		before, beforeErr := s.readUsage()
		sleepErr := s.sleep(idleInterval)
		after, afterErr := s.readUsage()
		if err := errors.Join(sleepErr, beforeErr, afterErr); err != nil || after.cpu-before.cpu < idleInterval/100 {
			return after, err
		}
	}
}
