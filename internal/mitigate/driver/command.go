package driver

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"
)

const commandTimeout = 2 * time.Minute

// RunCommand runs command, which it splits at whitespace, with args and no shell.
// It returns stdout. An error includes the end of the command's output.
func RunCommand(ctx context.Context, command, stdin string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	words := slices.Concat(strings.Fields(command), args)
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	var stdout, stderr strings.Builder
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = strings.NewReader(stdin), &stdout, &stderr, time.Second
	if err := cmd.Run(); err != nil {
		const maxOutputLength = 1000
		output := strings.TrimSpace(stdout.String() + stderr.String())
		return stdout.String(), fmt.Errorf("%s: %w", strings.Join(words, " "), joinOutput(err, output[max(len(output)-maxOutputLength, 0):]))
	}
	return stdout.String(), nil
}

func joinOutput(err error, output string) error {
	if output == "" {
		return err
	}
	return fmt.Errorf("%w: %s", err, output)
}

// WaitUntil polls isDone until it returns true or an error. It returns false after timeout.
func WaitUntil(timeout time.Duration, isDone func() (bool, error)) (bool, error) {
	const pollInterval = 50 * time.Millisecond
	for deadline := time.Now().Add(timeout); ; time.Sleep(pollInterval) {
		if done, err := isDone(); done || err != nil || time.Now().After(deadline) {
			return done, err
		}
	}
}
