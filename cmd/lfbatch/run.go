package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/lfbatch/lfbatch/reports"
	"github.com/lfbatch/lfbatch/runner"
	"github.com/lfbatch/lfbatch/runner/journal"
	"github.com/lfbatch/lfbatch/runner/spec"
)

type runCommand struct {
	Job      string       `arg:"" help:"The job file."`
	Out      string       `help:"The run folder (default: runs/NAME/ID)." placeholder:"DIR"`
	Set      []string     `help:"Override one of the job's vars. May be repeated." sep:"none" placeholder:"KEY=VALUE"`
	Parallel parallelFlag `help:"How many nodes run at once: a number, or all." placeholder:"N"`
	FailFast bool         `help:"Stop at the first failure."`
	Only     string       `help:"Run only the path to this node." placeholder:"NODE"`
	From     string       `help:"Start from a saved node, in place of the base and the warm-up." placeholder:"RUN:NODE"`
	JSON     bool         `name:"json" help:"Print the summary as JSON."`
}

type parallelFlag spec.Parallel

func (p *parallelFlag) UnmarshalText(text []byte) error {
	if string(text) == "all" {
		*p = parallelFlag{All: true}
		return nil
	}
	n, err := strconv.Atoi(string(text))
	if err != nil || n < 1 {
		return fmt.Errorf("%q is neither a number from 1 nor all", text)
	}
	*p = parallelFlag{N: n}
	return nil
}

func (c *runCommand) Run(ctx context.Context, g *globals) error {
	// Isolating runs the program again, so it comes before a job is read, which may be from a pipe. But a mistake in
	// the job is reported first, even to someone who is not root.
	isolateErr := isolate()
	job, err := spec.Load(c.Job, c.Set)
	if err != nil {
		return err
	}
	from, err := c.savedRoot()
	if err != nil {
		return err
	}
	if isolateErr != nil {
		return isolateErr
	}
	// A reader that leaves early, such as head, must not end the run before its tables are written.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	for _, warning := range job.Warnings {
		fmt.Fprintln(os.Stderr, warning)
	}
	progress := newProgress(os.Stderr, job)
	run, err := runner.New(ctx, job, runner.Options{
		Out: c.Out, StateDir: g.StateDir, Parallel: spec.Parallel(c.Parallel), FailFast: c.FailFast, Only: c.Only, From: from,
		Set: c.Set, Version: buildVersion(), Observe: progress.observe, Log: progress,
	})
	if errors.Is(err, journal.ErrOccupied) || errors.Is(err, runner.ErrNoSuchNode) {
		return exitWith(exitUsage, err)
	}
	if err != nil {
		return err
	}
	stop := progress.start(ctx, run.Dir(), c.Only == "")
	status, runErr := run.Execute(ctx)
	stop()
	summary, err := reports.Build(run.Dir())
	if err = errors.Join(err, run.HandOver()); summary != nil {
		err = errors.Join(err, c.print(summary))
	}
	if err = errors.Join(runErr, err); err != nil {
		return exitWith(exitFault, err)
	}
	return runExit(status, summary.ChecksFailed())
}

func (c *runCommand) savedRoot() (*runner.From, error) {
	if c.From == "" {
		return nil, nil
	}
	// A folder's name may have colons, and a node's has none.
	colon := strings.LastIndex(c.From, ":")
	if colon <= 0 {
		return nil, exitWith(exitUsage, fmt.Errorf("--from %s: write RUN:NODE, such as out:best", c.From))
	}
	saved, err := findSaved(c.From[:colon], c.From[colon+1:])
	if err != nil {
		return nil, err
	}
	return &runner.From{Name: c.From, Saved: saved.Saved, Metrics: saved.Metrics, Steps: saved.Steps}, nil
}

func (c *runCommand) print(summary *reports.Summary) error {
	if c.JSON {
		return printJSON(summary)
	}
	return summary.WriteText(os.Stdout)
}

// runExit prints nothing, since the summary has said why.
func runExit(status journal.Status, checksFailed bool) error {
	switch {
	case status == journal.Cancelled:
		return exitWith(exitInterrupted, nil)
	case status == journal.Error:
		return exitWith(exitFault, nil)
	case status == journal.Failed:
		return exitWith(exitNodeFailed, nil)
	case checksFailed:
		return exitWith(exitCheckFailed, nil)
	}
	return nil
}
