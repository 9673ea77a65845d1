package traffic

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	ncsaFieldPattern = regexp.MustCompile(`%(\{[^}]*\})?[a-zA-Z]`)
	// ncsaRecordPattern is a field that names a record, and optionally one of its words.
	ncsaRecordPattern = regexp.MustCompile(`^%\{(?:VSL:)?([^[}]+)(?:\[(\d+)\])?\}x$`)
)

// selectBySide selects the writer of a client's or a backend's transaction.
func selectBySide(client, backend writer) writer {
	return func(b []byte, e *entry) []byte {
		if e.try == nil {
			return client(b, e)
		}
		return backend(b, e)
	}
}

// newNCSAWriter returns a writer of the output of varnishncsa -b -c.
func newNCSAWriter(format string, json bool) writer {
	return compileFormat(format, ncsaFieldPattern, func(name string) writer {
		placeholder := "-"
		if json && name != "%{Varnish:handling}x" {
			placeholder = ""
		}
		return writeOrDefault(newNCSAValueWriter(name), placeholder)
	})
}

func newNCSAValueWriter(name string) writer {
	selectRecord := func(client, backend string) writer {
		return selectBySide(findFirstRecord(vslClientRecords, client), findFirstRecord(vslBackendRecords, backend))
	}
	switch name {
	case "%{Varnish:side}x":
		return selectBySide(writeLiteral("c"), writeLiteral("b"))
	case "%{Varnish:vxid}x":
		return selectBySide(clientID, newTryIDWriter(0))
	case "%{Varnish:handling}x":
		return selectBySide(writeString(getVarnishHandling), appendNothing)
	case "%m":
		return method
	case "%{X-Forwarded-For}i":
		return appendClientAddress
	case "%U":
		return path
	case "%s":
		return selectRecord("RespStatus", "BerespStatus")
	}
	if m := ncsaRecordPattern.FindStringSubmatch(name); m != nil {
		n, _ := strconv.Atoi(m[2])
		return selectWord(selectRecord(m[1], m[1]), n)
	}
	switch header := name[2 : len(name)-2]; name[len(name)-1] {
	case 'i':
		return selectRecord("ReqHeader:"+header, "BereqHeader:"+header)
	case 'o':
		return selectRecord("RespHeader:"+header, "BerespHeader:"+header)
	}
	panic("the traffic model has no value for the field " + name)
}

func findFirstRecord(records []vslRecord, name string) writer {
	i := slices.IndexFunc(records, func(r vslRecord) bool { return strings.EqualFold(r.name, name) })
	if i < 0 {
		return appendNothing
	}
	return records[i].value
}

// selectWord returns a writer of the nth word of value, or of all of it if n is 0.
func selectWord(value writer, n int) writer {
	if n == 0 {
		return value
	}
	return func(b []byte, e *entry) []byte {
		extended := value(b, e)
		var nth []byte
		for rest, i := extended[len(b):], 0; i < n; i++ {
			nth, rest, _ = bytes.Cut(rest, []byte(" "))
		}
		return append(extended[:len(b)], nth...)
	}
}

// newVarnishlogWriter returns a writer of varnishlog's output in its default grouping.
func newVarnishlogWriter() writer {
	return selectBySide(
		joinWriters(writeLiteral("*   << Request  >> "), clientID, newTransactionWriter(vslClientRecords)),
		joinWriters(writeLiteral("*   << BeReq    >> "), newTryIDWriter(0), newTransactionWriter(vslBackendRecords)),
	)
}

func newTransactionWriter(records []vslRecord) writer {
	linePrefixes := make([]string, len(records))
	for i, r := range records {
		tag, prefix, hasPrefix := strings.Cut(r.name, ":")
		linePrefixes[i] = fmt.Sprintf("\n-   %-14s %s", tag, prefix)
		switch {
		case tag == "VCL_Log":
			linePrefixes[i] += ":"
		case hasPrefix:
			linePrefixes[i] += ": "
		}
	}
	return func(b []byte, e *entry) []byte {
		for i, r := range records {
			if line := r.value(append(b, linePrefixes[i]...), e); len(line) > len(b)+len(linePrefixes[i]) {
				b = line
			}
		}
		return append(b, "\n-   End            \n"...)
	}
}
