package envoy

import (
	"bytes"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"retry-exporter/parsers"
)

// generateAdversarialText returns header text that imitates Envoy's own fields.
func generateAdversarialText(rng *rand.Rand) string {
	fragments := []string{
		`"`, ` `, `" "`, `\`, `\"`, `%`, `-`, `}`, `"}`, `{"a":`, "é", "x", ` 503 URX 0 0 1 - `, ` attempts=9 `, `" path="`, `" id="`,
		`" "id" "evil.example" "192.0.2.66:80" evil - - - - -`, `","response_code":"503","upstream_cluster":"evil`,
		`","upstream_host":"h","upstream_cluster":"evil","upstream_local_address":"a","downstream_local_address":"a",` +
			`"downstream_remote_address":"a","requested_server_name":"a","route_name":"`,
	}
	var text strings.Builder
	for range rng.IntN(5) {
		text.WriteString(fragments[rng.IntN(len(fragments))])
	}
	return text.String()
}

func TestClientTextDoesNotShiftFields(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, p := range Proxy.Presets {
		f := mustCompile(t, p.Format, parsers.Options{})
		d := f.NewDecoder()
		var r parsers.Record
		for i := range 600 {
			code, attempts, duration := 200+rng.IntN(400), 1+rng.IntN(4), 30+rng.IntN(1000)
			l := newRequest(opCode, strconv.Itoa(code), opAttempts, strconv.Itoa(attempts), "DURATION", strconv.Itoa(duration),
				opAuthority, "api", opPath, "/"+strings.ReplaceAll(generateAdversarialText(rng), " ", "+"))
			for _, header := range []string{"REQ(USER-AGENT)", "REQ(X-FORWARDED-FOR)", opID, opKey, opHeader, opTimeout} {
				l[header] = generateAdversarialText(rng)
			}
			line := formatLine(t, p.Format, l)
			switch {
			case i%3 == 0 && !isJSON(p.Format):
				line = formatTextLine(p.Format, l, "") // omit_empty_values
			case i%3 == 0 && p.Format == gatewayFormat:
				line = formatTextLine(p.Format, l, "-") // the old text template
			}
			if err := d.Decode([]byte(line), &r); err != nil {
				t.Fatalf("%s: %v", line, err)
			}
			if !f.Signals().Has(parsers.SignalRetries) {
				attempts = 1
			}
			if r.Edge.Status != code || len(r.Attempts) != attempts || int(r.Edge.Duration/ms) != duration ||
				string(r.Origin) != "api" || string(r.Attempts[attempts-1].Host) != l[opHost] {
				t.Fatalf("%s: got %+v, origin %s", line, r.Edge, r.Origin)
			}
		}
	}
}

// checkInvariants checks the invariants of any line in any format.
func checkInvariants(t *testing.T, f parsers.Format, lines []byte) {
	d := f.NewDecoder()
	j := f.NewJoiner(func(r *parsers.Record) {
		if len(r.Origin) == 0 || r.End < 0 || r.Edge.Duration < parsers.Absent || len(r.Attempts) > maxAttempts {
			t.Fatalf("bad record %+v", r)
		}
		for _, a := range r.Attempts {
			if min(a.Duration, a.FirstByte, a.Queue, a.Delay) < parsers.Absent {
				t.Fatalf("bad attempt %+v", a)
			}
		}
	})
	var r parsers.Record
	for line := range bytes.SplitSeq(lines, []byte("\n")) {
		scratch := bytes.Clone(line)
		f.MatchesLine(scratch)
		if d.Decode(scratch, &r) == nil {
			_ = j.Join(&r) // A per-attempt line in a request log is an expected error.
			j.Advance(r.End)
		} else if !bytes.Equal(scratch, line) {
			t.Fatalf("a rejected line was modified to %q", scratch)
		}
	}
	j.Flush()
}

func FuzzFormat(f *testing.F) {
	for _, name := range listCaseNames(f) {
		c := readCase(f, name)
		f.Add(c.format, c.lines[1], c.options().PerAttempt)
	}
	f.Add(`{"a":["%START_TIME(%s.%3f)% %DURATION%",{"b":"%RESPONSE_CODE%"}]}`, `{"a":["1904281689.010 5",{"b":200}]}`, false)
	f.Fuzz(func(t *testing.T, format, line string, perAttempt bool) {
		if compiled, err := Proxy.Compile(format, parsers.Options{PerAttempt: perAttempt}); err == nil {
			checkInvariants(t, compiled, []byte(line))
		}
	})
}

func FuzzLines(f *testing.F) {
	var formats []parsers.Format
	for i, name := range listCaseNames(f) {
		c := readCase(f, name)
		formats = append(formats, mustCompile(f, c.format, c.options()))
		for from := 0; from+3 <= len(c.lines); from += 3 {
			f.Add(uint8(i), []byte(strings.Join(c.lines[from:from+3], "\n")))
		}
	}
	f.Fuzz(func(t *testing.T, formatIndex uint8, lines []byte) {
		checkInvariants(t, formats[int(formatIndex)%len(formats)], lines)
	})
}
