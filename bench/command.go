package main

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/prometheus/procfs"
)

// commandResult is the output and resource usage of a finished command.
type commandResult struct {
	stdout     []byte
	cpu, wall  time.Duration
	peakMemory float64
}

// runCommand runs the exporter with the additional variables in env, and fails
// unless the exit code is in exitCodes.
func (b *bench) runCommand(env, args []string, exitCodes ...int) (commandResult, error) {
	return b.runProgram(b.binary, env, args, exitCodes...)
}

// runProgram is runCommand for any program.
func (b *bench) runProgram(program string, env, args []string, exitCodes ...int) (commandResult, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(b.ctx, program, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), env...), &stdout, &stderr
	start := time.Now()
	if err := cmd.Start(); err != nil {
		return commandResult{}, err
	}
	peak := make(chan float64)
	go func() { peak <- watchPeakMemory(cmd.Process.Pid) }()
	_ = cmd.Wait() // ProcessState has the exit status.
	state := cmd.ProcessState
	o := commandResult{stdout.Bytes(), state.UserTime() + state.SystemTime(), time.Since(start), <-peak}
	if !slices.Contains(exitCodes, state.ExitCode()) {
		return o, fmt.Errorf("%s ended with %s: %s", args[0], state, &stderr)
	}
	return o, nil
}

// watchPeakMemory polls until the process has exited. The value from wait(2)
// is unusable: Linux initialises it to the parent's peak.
func watchPeakMemory(pid int) (peak float64) {
	for proc, err := procfs.NewProc(pid); err == nil; time.Sleep(5 * time.Millisecond) {
		var status procfs.ProcStatus
		status, err = proc.NewStatus()
		peak = max(peak, float64(status.VmHWM)/mebibyte)
	}
	return peak
}

// runForMedian returns the run with the median value of measure.
func (b *bench) runForMedian(measure func(commandResult) time.Duration, run func() (commandResult, error)) (commandResult, error) {
	results := make([]commandResult, b.maxRuns)
	for i := range results {
		var err error
		if results[i], err = run(); err != nil {
			return commandResult{}, err
		}
	}
	slices.SortFunc(results, func(x, y commandResult) int { return cmp.Compare(measure(x), measure(y)) })
	return results[len(results)/2], nil
}

func getCPUTime(o commandResult) time.Duration  { return o.cpu }
func getWallTime(o commandResult) time.Duration { return o.wall }
