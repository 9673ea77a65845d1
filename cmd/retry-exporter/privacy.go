package main

import (
	"strconv"

	"github.com/alecthomas/kingpin/v2"

	"retry-exporter/internal/analysis"
)

// declarePrivacyFlags declares the flags that select the values from requests that a command shows.
func declarePrivacyFlags(cmd *kingpin.CmdClause, defaults analysis.Privacy) *analysis.Privacy {
	p := &analysis.Privacy{}
	cmd.Flag("show-endpoints", "Show endpoint templates, such as /orders/*/invoice, in a diagnosis. Default: "+strconv.FormatBool(defaults.ShowEndpoints)+".").
		Default(strconv.FormatBool(defaults.ShowEndpoints)).BoolVar(&p.ShowEndpoints)
	cmd.Flag("show-clients", "Show the address of a client that is the cause of failures. Default: "+strconv.FormatBool(defaults.ShowClients)+".").
		Default(strconv.FormatBool(defaults.ShowClients)).BoolVar(&p.ShowClients)
	return p
}
