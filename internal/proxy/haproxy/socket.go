package haproxy

import (
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	socketTimeout   = 10 * time.Second
	maxResponseSize = 256 << 20
)

// runtimeSocket is the address of HAProxy's runtime API: a path or HOST:PORT, as in a stats socket line.
type runtimeSocket string

var addressPrefixPattern = regexp.MustCompile(`^(unix|ipv[46]|tcp[46]?)(@|://)`)

// runCommand returns the response to command.
func (s runtimeSocket) runCommand(ctx context.Context, command string) (string, error) {
	network, address := "unix", addressPrefixPattern.ReplaceAllString(string(s), "")
	if !strings.Contains(address, "/") && strings.Contains(address, ":") {
		network = "tcp"
	}
	connection, err := (&net.Dialer{Timeout: socketTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return "", fmt.Errorf("cannot reach HAProxy's runtime socket; set --admin to the address of its stats socket: %w", err)
	}
	defer connection.Close()
	var response []byte
	if err = connection.SetDeadline(time.Now().Add(socketTimeout)); err == nil {
		if _, err = io.WriteString(connection, command+"\n"); err == nil {
			response, err = io.ReadAll(io.LimitReader(connection, maxResponseSize))
		}
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", command, err)
	}
	return strings.TrimSpace(string(response)), nil
}

// runChange runs a command whose response is empty if it succeeds.
func (s runtimeSocket) runChange(ctx context.Context, command string) error {
	response, err := s.runCommand(ctx, command)
	if err == nil && response != "" {
		return fmt.Errorf("%s: HAProxy answered %.200q", command, response)
	}
	return err
}

func (s runtimeSocket) requireAdminLevel(ctx context.Context) error {
	level, err := s.runCommand(ctx, "show cli level")
	if err == nil && level != "admin" {
		return fmt.Errorf("%s answered %.80q to show cli level: set --admin to a stats socket that has level admin", s, level)
	}
	return err
}

// liveServer is a server of the running HAProxy.
type liveServer struct {
	backend, name, address string
	// status is as in show stat: UP, DOWN, DRAIN, MAINT, "no check" and so on.
	status string
	// maxConnections is 0 if there is no limit.
	maxConnections int
	isBackup       bool
}

func (s liveServer) getID() string { return s.backend + "/" + s.name }

func (s liveServer) isUp() bool { return strings.HasPrefix(s.status, "UP") || s.status == "no check" }

func (s runtimeSocket) listServers(ctx context.Context) (servers []liveServer, err error) {
	const command = "show stat -1 4 -1" // only servers
	response, err := s.runCommand(ctx, command)
	if err != nil {
		return nil, err
	}
	rows, err := csv.NewReader(strings.NewReader(response)).ReadAll()
	columns := []string{"# pxname", "svname", "addr", "status", "slim", "bck"}
	if err != nil || len(rows) == 0 || slices.ContainsFunc(columns, func(column string) bool { return !slices.Contains(rows[0], column) }) {
		return nil, fmt.Errorf("%s: expected HAProxy's statistics, got %.80q", command, response)
	}
	for _, row := range rows[1:] {
		getValue := func(column string) string { return row[slices.Index(rows[0], column)] }
		servers = append(servers, liveServer{getValue("# pxname"), getValue("svname"), getValue("addr"), getValue("status"), parseCount(getValue("slim")), getValue("bck") == "1"})
	}
	return servers, nil
}

// The kinds of retry switch.
const (
	switchOff     = "retries-off"
	switchSampled = "retries-sampled"
)

// retrySwitch is an ACL on be_name with the marker pattern KIND:BACKEND, or KIND:* in a defaults
// section. Adding a backend's name to it makes the rule that uses it disable L7 retries.
type retrySwitch struct {
	id, kind, backend string
	patterns          []string
}

func (s runtimeSocket) listSwitches(ctx context.Context) (switches []retrySwitch, err error) {
	response, err := s.runCommand(ctx, "show acl")
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(response) {
		if !strings.Contains(line, "acl 'be_name'") {
			continue
		}
		id, _, _ := strings.Cut(line, " ")
		entries, err := s.runCommand(ctx, "show acl #"+id)
		if err != nil {
			return nil, err
		}
		current := retrySwitch{id: "#" + id}
		for entry := range strings.SplitSeq(entries, "\n") {
			_, pattern, _ := strings.Cut(entry, " ")
			if kind, backend, _ := strings.Cut(pattern, ":"); kind == switchOff || kind == switchSampled {
				current.kind, current.backend = kind, backend
			}
			current.patterns = append(current.patterns, pattern)
		}
		if current.kind != "" {
			switches = append(switches, current)
		}
	}
	return switches, nil
}

func (s retrySwitch) appliesTo(backend string) bool { return s.backend == backend || s.backend == "*" }
