package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"

	"retry-exporter/internal/traffic"
)

const (
	// maxInferenceCost and maxMixCost are in multiples of the cost of a line with --format.
	maxInferenceCost = 1.1
	maxMixCost       = 5
)

// lineMix is a way in which real logs differ from a plain one.
type lineMix struct {
	name   string
	format traffic.Format
	// linesPerRequest is the number of lines that rewrite returns.
	linesPerRequest float64
	rewrite         func(line []byte, lineNumber int) []byte
}

// listMixes returns the mixes, each of which keeps the counts of its format's log.
func (b *bench) listMixes() []lineMix {
	random := rand.New(rand.NewPCG(b.seed, 0))
	member := regexp.MustCompile(`"\w+":"[^"]*"`)
	return []lineMix{
		{"two-formats", traffic.NginxCustom, 2, func(line []byte, _ int) []byte {
			combined, _, _ := bytes.Cut(line, []byte(" host="))
			return slices.Concat(combined, []byte("\n"), line)
		}},
		{"messages", traffic.NginxCustom, 2, func(line []byte, n int) []byte {
			return fmt.Appendf(nil, "2030/01/01 07:00:00 [error] 7#7: *%d connect() failed (111: Connection refused), request: \"GET / HTTP/1.1\"\n%s", n, line)
		}},
		{"application-json", traffic.NginxCustom, 2, func(line []byte, n int) []byte {
			const text = "order 17 of the customer could not be stored after 3 tries, and is queued for a later run of the job"
			return fmt.Appendf(nil, `{"severity":3,"text":%q,"context":{"query":%[1]q,"sequence":%d}}`+"\n%s", text, n, line)
		}},
		{"random-lines", traffic.NginxCustom, 2, func(line []byte, _ int) []byte {
			text := make([]byte, 20+random.IntN(200))
			for i := range text {
				text[i] = byte(' ' + random.IntN('~'-' '))
			}
			return slices.Concat(text, []byte("\n"), line)
		}},
		{"damaged-lines", traffic.NginxCustom, 2, func(line []byte, _ int) []byte {
			return slices.Concat(line[:bytes.LastIndexByte(line, '"')], []byte("\n"), line)
		}},
		{"prefix", traffic.NginxCustom, 1, func(line []byte, _ int) []byte {
			return append([]byte("Jan 01 07:00:00 web1 edge[812]: "), line...)
		}},
		{"envelope", traffic.NginxCustom, 1, func(line []byte, _ int) []byte {
			return fmt.Appendf(nil, `{"labels":{"pod":"edge-1"},"line":%s,"timestamp":"2030-01-01T07:00:00Z"}`+"\n", strconv.Quote(string(bytes.TrimSpace(line))))
		}},
		{"shuffled-keys", traffic.NginxCustomJSON, 1, func(line []byte, _ int) []byte {
			members := member.FindAll(line, -1)
			random.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
			return fmt.Appendf(nil, "{%s}\n", bytes.Join(members, []byte(",")))
		}},
	}
}

// listFormatRows returns the rows that compare a log read with no flag with the plain log and its flag.
func (b *bench) listFormatRows() (rows []row) {
	addRow := func(name string, mix lineMix, maxCost float64) {
		rows = append(rows, row{name, func() ([]measurement, error) {
			// The exporter gets no source flag.
			target := b.newTailTarget(name, mix.format, func(path string) (*server, error) { return b.startExporter(traffic.Format{}, path) })
			if mix.rewrite != nil {
				target = target.rewriteLog(name, mix.rewrite).limitRequests(b.requestCount / 4)
			}
			return b.compareCost(target, b.newFileTarget(mix.format), mix.linesPerRequest, maxCost)
		}})
	}
	for _, f := range []traffic.Format{traffic.NginxCustom, traffic.NginxCustomJSON, traffic.NginxLTSV, traffic.VarnishWithClient} {
		addRow("inferred-"+f.Name, lineMix{format: f, linesPerRequest: 1}, maxInferenceCost)
	}
	for _, mix := range b.listMixes() {
		addRow("mix-"+mix.name, mix, maxMixCost)
	}
	return rows
}

func rewriteFile(outputPath, inputPath string, rewrite func(line []byte, lineNumber int) []byte) error {
	text, err := os.ReadFile(inputPath)
	if err != nil {
		return err
	}
	output, err := os.Create(outputPath)
	if err != nil {
		return err
	}
	_, err = (&lineRewriter{out: output, rewrite: rewrite}).Write(text)
	return errors.Join(err, output.Close())
}
