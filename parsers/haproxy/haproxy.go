// Package haproxy reads HAProxy's request logs in any log-format: text or JSON.
package haproxy

import (
	"regexp"

	"retry-exporter/parsers"
)

// The formats that HAProxy's options select.
const (
	HTTPLog  = `%ci:%cp [%tr] %ft %b/%s %TR/%Tw/%Tc/%Tr/%Ta %ST %B %CC %CS %tsc %ac/%fc/%bc/%sc/%rc %sq/%bq %hr %hs %{+Q}r`
	HTTPSLog = HTTPLog + ` %[fc_err]/%[ssl_fc_err,hex]/%[ssl_c_err]/%[ssl_c_ca_err]/%[ssl_fc_is_resumed] %[ssl_fc_sni]/%sslv/%sslc`
	CLFLog   = `%{+Q}o %{-Q}ci - - [%trg] %r %ST %B "" "" %cp %ms %ft %b %s %TR %Tw %Tc %Tr %Ta %tsc %ac %fc %bc %sc %rc %sq %bq %CC %CS %hrl %hsl`
	tcpLog   = `%ci:%cp [%t] %ft %b/%s %Tw/%Tc/%Tt %B %ts %ac/%fc/%bc/%sc/%rc %sq/%bq`
)

// The names of the presets.
const (
	HTTPPreset  = "httplog"
	HTTPSPreset = "httpslog"
	CLFPreset   = "httplog-clf"
)

// Proxy describes HAProxy.
var Proxy = parsers.Proxy{
	Name: "haproxy",
	Presets: []parsers.Preset{
		{Name: HTTPPreset, Format: HTTPLog},
		{Name: HTTPSPreset, Format: HTTPSLog},
		{Name: CLFPreset, Format: CLFLog},
	},
	RecognizesFormat:   formatSignature.MatchString,
	IsRecognitionExact: true,
	Compile:            compileFormat,
	Setup:              "# In the defaults section of haproxy.cfg, in place of any log-format:\nlog global\noption httplog\n",
	Signals: parsers.AllSignals &^ (parsers.SignalStale | parsers.SignalExpired | parsers.SignalCoalesced | parsers.SignalRetryBudget |
		parsers.SignalRetryCause | parsers.SignalNoRetryMark | parsers.SignalRetryDelay | parsers.SignalHedges | parsers.SignalFrontRetries | parsers.SignalFrontHedges),
	KeyFields: []parsers.KeyField{
		{Signal: parsers.SignalRetries, Field: `retries=%rc server=%s`},
		{Signal: parsers.SignalOriginName, Field: `backend=%b`},
		{Signal: parsers.SignalStatus, Field: `status=%ST`},
		{Signal: parsers.SignalTimeouts, Field: `state=%ts`},
		{Signal: parsers.SignalTime, Field: `ts=%Ts.%ms`},
		{Signal: parsers.SignalQueueTime, Field: `Tw=%Tw Tc=%Tc Tr=%Tr`},
	},
	Vocabulary: &vocabulary,
}

// formatSignature matches the items that no other proxy's format has.
var formatSignature = regexp.MustCompile(`%(?:\([\w.:-]+\))?(?:\{[-+][^}]*\}[\w\[(]|\[[a-z][\w.]+[\],(]|(?:ST|rc|tsc?|c[ip]|ft|T[wcrRatq])\b)|HAPROXY_\w+_FMT`)
