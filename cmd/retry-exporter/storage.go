package main

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/alecthomas/kingpin/v2"
)

const storagePathFlag = "storage.path"

// declareStorageFlag returns a function that gives the checkpoints' directory, or "" for none.
func declareStorageFlag(cmd *kingpin.CmdClause) func() string {
	var isSet bool
	path := cmd.Flag(storagePathFlag, "The directory of the checkpoints, by which counters and offsets survive a restart. Empty turns them off. "+
		"The default is $STATE_DIRECTORY, else $XDG_STATE_HOME/retry-exporter, else ~/.local/state/retry-exporter.").PlaceHolder("DIRECTORY").IsSetByUser(&isSet).String()
	return func() string {
		if isSet {
			return *path
		}
		return getDefaultStoragePath()
	}
}

func getDefaultStoragePath() string {
	// systemd joins several directories with colons.
	if directory, _, _ := strings.Cut(os.Getenv("STATE_DIRECTORY"), ":"); directory != "" {
		return directory
	}
	base := os.Getenv("XDG_STATE_HOME")
	if home := os.Getenv("HOME"); !filepath.IsAbs(base) && home != "" { // The specification says to ignore a relative path.
		base = filepath.Join(home, ".local", "state")
	}
	return filepath.Join(cmp.Or(base, "/var/lib"), "retry-exporter")
}

// declareChownStorageCommand is for the chart's init container, whose image has no other program.
func declareChownStorageCommand(cmd *kingpin.CmdClause) action {
	cmd.Hidden()
	userID := cmd.Arg("USER_ID", "The numeric id of the exporter's user.").Required().Int()
	directory := cmd.Arg("DIRECTORY", "The value of --storage.path.").Required().String()
	return func(_ context.Context, e env) error {
		// A failed init container would keep the exporter from starting, which then reports the problem itself.
		if err := os.Lchown(*directory, *userID, -1); err != nil {
			e.logger.Error("Cannot change the owner of the storage directory", "err", err)
		}
		return nil
	}
}
