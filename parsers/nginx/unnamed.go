package nginx

import (
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"retry-exporter/parsers"
)

const (
	// statusColumnIndex is the index of $status in commonLog, with which every long head starts.
	statusColumnIndex = 5
	// minEphemeralPort is the lowest source port of a client on Linux.
	minEphemeralPort = 32768
)

var listSeparator = regexp.MustCompile(`, | : `)

// inferUnnamedVariables identifies the fields that are appended to combined without a key, by
// the shape of their values.
func inferUnnamedVariables(head, tail []*parsers.Column) {
	if len(head) <= statusColumnIndex {
		return
	}
	var addresses *parsers.Column
	var times []*parsers.Column
	for _, c := range tail {
		setCount, _ := c.CountValues(nil)
		switch {
		case c.Key != "" || setCount == 0:
		// A client can put one address into a header that is otherwise unset.
		case addresses == nil && setCount*10 >= len(c.Values) && slices.ContainsFunc(c.Values, mayBeUpstreamList) && c.MostlyMatches(serverOrPoolList):
			addresses, c.Field = c, "$upstream_addr"
		case c.MostlyMatches(forwardedForValue):
			c.Field = "$http_x_forwarded_for"
		case c.MostlyMatches(cacheValue):
			c.Field = "$upstream_cache_status"
		case c.MostlyMatches(millisecondList):
			times = append(times, c)
		case c.MostlyMatches(statusList) && isUpstreamStatus(c, head[statusColumnIndex]):
			c.Field = "$upstream_status"
		case c == tail[0] && len(head) > len(strings.Fields(Combined)) && c.MostlyMatches(idValue):
			c.Field = "$req_id"
		}
	}
	assignTimeVariables(times)
	if addresses != nil {
		addresses.IsUncertain = !isUpstreamCertain(addresses, tail)
	}
}

// mayBeUpstreamList reports whether value is a list of servers, and not of the clients' addresses
// and source ports that some load balancers put into X-Forwarded-For.
func mayBeUpstreamList(value string) bool {
	if !serverList.MatchString(value) {
		return false
	}
	first, err := netip.ParseAddrPort(listSeparator.Split(value, 2)[0])
	return err != nil || first.Port() < 1024 || first.Addr().IsPrivate() || first.Addr().IsLoopback()
}

// isUpstreamCertain rules out $remote_addr:$remote_port and $server_addr:$server_port.
func isUpstreamCertain(addresses *parsers.Column, tail []*parsers.Column) bool {
	if slices.ContainsFunc(tail, func(c *parsers.Column) bool { return c.Field == "$upstream_status" }) {
		return true
	}
	distinctValues := slices.Compact(slices.Sorted(slices.Values(addresses.Values)))
	return slices.ContainsFunc(distinctValues, func(value string) bool {
		elements := listSeparator.Split(value, -1)
		server, err := netip.ParseAddrPort(elements[0])
		if err != nil {
			return strings.HasPrefix(value, "unix:")
		}
		isOwnPort := (server.Port() == 80 || server.Port() == 443) && len(elements) == 1 && distinctValues[0] != ""
		return server.Port() < minEphemeralPort && !isOwnPort
	})
}

// isUpstreamStatus reports whether most values of c end in the status of their line.
func isUpstreamStatus(c, statuses *parsers.Column) bool {
	setCount, equalCount := 0, 0
	for i, value := range c.Values {
		if value != "" {
			if setCount++; strings.HasSuffix(value, statuses.Values[i]) {
				equalCount++
			}
		}
	}
	return equalCount*2 > setCount
}

// assignTimeVariables finds $request_time, which is never unset or a list, and
// $upstream_response_time, which is the longest of the upstream times.
func assignTimeVariables(times []*parsers.Column) {
	if i := slices.IndexFunc(times, func(c *parsers.Column) bool {
		return !slices.ContainsFunc(c.Values, func(value string) bool { return value == "" || listSeparator.MatchString(value) })
	}); i >= 0 {
		times[i].Field = "$request_time"
		times = slices.Delete(times, i, i+1)
	}
	var longest *parsers.Column
	for _, c := range times {
		if longest == nil || sumSeconds(c) >= sumSeconds(longest) {
			longest = c
		}
	}
	if longest != nil {
		longest.Field = "$upstream_response_time"
	}
}

func sumSeconds(c *parsers.Column) (sum float64) {
	for _, value := range c.Values {
		for _, element := range listSeparator.Split(value, -1) {
			seconds, _ := strconv.ParseFloat(element, 64) // An unset element adds 0.
			sum += seconds
		}
	}
	return sum
}

// confirmsLastField reports whether the decoded line's header values look like those headers.
// A header ends two presets, and would match any other variable in its place.
func (d *decoder) confirmsLastField() bool {
	if addresses := string(d.matcher.Text(slotForwardedFor)); addresses != "" && (!forwardedForValue.MatchString(addresses) || mayBeUpstreamList(addresses)) {
		return false
	}
	id := d.matcher.Text(slotRequestID)
	return d.slotVariables[slotRequestID] != "$req_id" || id == nil || idValue.Match(id)
}
