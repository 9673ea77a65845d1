package main

import (
	"cmp"
	"context"
	"net"
	"os"
	"time"

	"github.com/alecthomas/kingpin/v2"
	"golang.org/x/sync/errgroup"
	"golang.org/x/term"

	"retry-exporter/internal/demo"
	"retry-exporter/internal/server"
)

func declareDemoCommand(cmd *kingpin.CmdClause) action {
	web := declareWebFlags(cmd, "127.0.0.1:10183")
	privacy := declarePrivacyFlags(cmd, demo.DefaultPrivacy)
	return func(ctx context.Context, e env) error {
		if err := web.validate(); err != nil {
			return usageError{err}
		}
		ctx, stop := cancelOnSignal(ctx)
		defer stop()
		startTime := time.Now()
		d, err := demo.New(startTime)
		if err != nil {
			return err
		}
		d.SetPrivacy(*privacy)
		options := web.buildServerOptions(e, d.States)
		options.TakeSnapshot, options.Notice = d.TakeSnapshot, "This is the demo: all of its traffic is simulated."
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return server.Serve(ctx, options) })
		group.Go(func() error { return d.Run(ctx, newDemoScreen(e, web), startTime) })
		return group.Wait()
	}
}

func newDemoScreen(e env, web *webOptions) demo.Screen {
	file, ok := e.stdout.(*os.File)
	isTerminal := ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
	host, port, _ := net.SplitHostPort((*web.toolkit.WebListenAddresses)[0]) // An invalid address makes server.Serve fail.
	url := "http://" + net.JoinHostPort(cmp.Or(host, "localhost"), port)
	return demo.Screen{
		Out: e.stdout, Redraw: isTerminal, Color: isTerminal && os.Getenv("NO_COLOR") == "",
		PageURL: url + "/", MetricsURL: url + *web.path,
	}
}
