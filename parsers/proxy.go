package parsers

import "errors"

// ErrSkipped marks a valid line that is not counted: a process message of the proxy, a
// TCP connection, or an interim entry for a request that is logged again when it ends.
var ErrSkipped = errors.New("not a request")

// Proxy describes the log formats of one proxy.
type Proxy struct {
	// Name is the value of --proxy, and a source's default name.
	Name string
	// Presets are the named formats. The first is the recommended one.
	Presets []Preset
	// RecognizesFormat reports whether a format string is in this proxy's syntax. For
	// both it and Compile, the caller removes a leading byte order mark.
	RecognizesFormat func(format string) bool
	// IsRecognitionExact is true if RecognizesFormat accepts no format of another proxy, so that
	// it overrides theirs.
	IsRecognitionExact bool
	// Compile compiles a format string as written in the proxy's config. Its error gives
	// the position of the invalid text.
	Compile func(format string, o Options) (Format, error)
	// Setup holds the config lines that make the proxy write the recommended format.
	Setup string
	// Signals is the union of the signals of all formats of this proxy.
	Signals Signals
	// KeyFields are the fields that matter most, in descending order of value.
	KeyFields []KeyField
	// Vocabulary is used to infer a format that is no preset.
	Vocabulary *Vocabulary
	// Mesh is nil unless the proxy is a service mesh's sidecar.
	Mesh Mesh
}

// Preset is a named format. Names are unique across proxies.
type Preset struct {
	Name   string
	Format string
}

// Options configure how a format is parsed.
type Options struct {
	// OriginField names the field that holds the origin, in the format's syntax. If it
	// is empty, the proxy's default field is used.
	OriginField string
	// QueueField names a field that holds the origin's own queue time, in
	// seconds.
	QueueField string
	// PerAttempt is true if an Envoy log holds only per-attempt lines.
	PerAttempt bool
	// Pools maps the addresses in an Nginx config to their pools.
	Pools map[string]string
	// PoolPolicies has the retry policy of each pool in the proxy's config, for a log that does not show it.
	PoolPolicies map[string]PoolPolicy
	// IsDetected is true if the user did not state the format. A decoder that reads lines by key
	// then rejects a line with a further key of [Proxy.Vocabulary], so that it is detected again.
	IsDetected bool
}

// PoolPolicy is what a proxy's config says about the retries to one pool.
type PoolPolicy struct {
	MaxRetries          int
	RetriesOnlyConnects bool
	// ReplayedMethods are the [NonIdempotentMethods] that are resent after the origin has received them.
	ReplayedMethods []string
}

// Format is a compiled log format. It is safe for concurrent use.
type Format interface {
	// Signals returns the signals that a log in this format provides.
	Signals() Signals
	// MatchesLine reports whether line is a request in exactly this format. It is used to
	// detect presets, so it may be stricter and slower than Decode.
	MatchesLine(line []byte) bool
	// Skeleton returns the [format.Template.Skeleton] by which lines with reordered or further
	// fields are rewritten for the decoder, or "" if they must not be.
	Skeleton() string
	NewDecoder() Decoder
	// NewJoiner returns a joiner for one stream. The record passed to emit is valid
	// until emit returns.
	NewJoiner(emit func(*Record)) Joiner
}

// OriginLister is a Format that lists origins before they appear in the log.
type OriginLister interface {
	Origins() []string
}

// Decoder parses single lines. It has no state except scratch memory, so any decoder
// of a format can parse any line. It is not safe for concurrent use.
type Decoder interface {
	// Decode resets r and fills it from line, which is not blank and has no line
	// terminator. It may modify line in place, but only on success. r must remain valid
	// as long as line does, across later calls: a whole block is decoded before it is
	// joined.
	//
	// The error is [ErrSkipped], or names the invalid field without quoting line.
	Decode(line []byte, r *Record) error
}

// Joiner correlates the lines of one stream, in bounded memory.
type Joiner interface {
	// Join processes the next decoded line and emits the records that are now final. It
	// may modify r, and retains no reference to r's memory.
	//
	// It returns an error if the earlier lines of the stream make this line
	// uncountable. The error has the same meaning as an error of Decode.
	Join(r *Record) error
	// Advance sets the log time to now, in Unix nanoseconds, and emits the records whose
	// timeout has expired. It is called about once a second, even if there are no lines.
	// now can jump forwards or backwards.
	Advance(now int64)
	// Flush emits all pending records, at the end of the stream.
	Flush()
	// TakeEvictionCount returns the number of entries evicted from a full table since the previous
	// call.
	TakeEvictionCount() int
	// SaveState returns what the joiner holds as JSON, for a checkpoint. It contains no client,
	// and the result of redactPath in place of each path.
	SaveState(redactPath RedactPathFunc) ([]byte, error)
	// RestoreState loads the result of SaveState, of this or any earlier release, into a new
	// joiner. After an error the joiner must not be used.
	RestoreState(state []byte) error
}
