// Package runner runs a job: it walks each tree, forks and schedules the nodes, and journals what happens.
//
// One goroutine owns a tree's walk and makes every decision, so with `parallel: 1` a job always runs in the same
// order. It keeps a stack of sources, each a group under some parent, and starts work from the topmost that has any.
// That goes depth first, which keeps few snapshots alive. Only a running node has a goroutine, and children are made
// only when they start, so neither time nor memory depends on how many are planned.
package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/lfbatch/lfbatch/runner/internal/engine"
	"github.com/lfbatch/lfbatch/runner/internal/step"
	"github.com/lfbatch/lfbatch/runner/journal"
	"github.com/lfbatch/lfbatch/runner/spec"
)

// Options says how to run a job.
type Options struct {
	// Out is the run folder. It defaults to runs/NAME/ID.
	Out      string
	StateDir string
	// Parallel replaces the job's top-level value, and caps the numbers that its groups give.
	Parallel spec.Parallel
	// FailFast ends the run at the first failure that would fail it.
	FailFast bool
	// Only names a node. Just the path to it runs.
	Only string
	// Shard, if set, is the share of the job that runs. It does not go with Only.
	Shard journal.Shard
	// From, if set, is the root of every tree.
	From *From
	// Set holds the overrides that the job was loaded with, and Version is lfbatch's. Both are for the record.
	Set     []string
	Version string
	// Observe, if set, sees each record as it is journalled. It is called from several goroutines.
	Observe func(journal.Record)
	// Log, if set, hears of image downloads, setup commands and replays.
	Log io.Writer
}

// Run is one run of a job.
type Run struct {
	job     *spec.Job
	options Options
	only    *route
	engine  engine.Engine
	loaded  loaded
	dir     string
	journal *journal.Writer
	past    past
	verdict verdict
	// invoked ends only when the run is interrupted, and not with abort.
	invoked context.Context
	// abort ends the run early, for the reason given.
	abort context.CancelCauseFunc
}

// New opens the engine and makes the run folder. The process must have called sandbox.Isolate, and must go on to
// call Execute. An error that is ErrNoSuchNode or journal.ErrOccupied is a mistake in the options.
func New(ctx context.Context, job *spec.Job, options Options) (*Run, error) {
	return newRun(ctx, job, options, engine.Open)
}

type opener func(ctx context.Context, stateDir string) (engine.Engine, error)

func newRun(ctx context.Context, job *spec.Job, options Options, open opener) (*Run, error) {
	r, err := openRun(ctx, job, options, open)
	if err != nil {
		return nil, err
	}
	meta := describeRun(ctx, job, options, r.engine.Info())
	r.dir = cmp.Or(options.Out, DefaultDir(job, meta.ID))
	if r.journal, err = journal.Create(r.dir, meta, job.Source); err != nil {
		return nil, errors.Join(err, r.engine.Close())
	}
	// Done early too, so that the user can report on a run that is killed. A failure is reported at the end.
	_ = r.HandOver()
	return r, nil
}

// openRun returns a run that lacks only its folder.
func openRun(ctx context.Context, job *spec.Job, options Options, open opener) (*Run, error) {
	only, err := findRoute(job, options.Only)
	if err != nil {
		return nil, err
	}
	machine, err := open(ctx, options.StateDir)
	if err != nil {
		return nil, err
	}
	loaded, err := options.From.load(ctx, machine)
	if err != nil {
		return nil, errors.Join(err, machine.Close())
	}
	if options.Log == nil {
		options.Log = io.Discard
	}
	return &Run{job: job, options: options, only: only, engine: machine, loaded: loaded}, nil
}

func (r *Run) sayf(format string, args ...any) {
	_, _ = fmt.Fprintf(r.options.Log, format+"\n", args...) // a run goes on without its progress
}

// Dir returns the run folder.
func (r *Run) Dir() string { return r.dir }

// Execute runs the trees one after another, and closes the engine and the journal. Cancelling ctx ends every fork.
// The status is OK, Failed, Error or Cancelled. An error is a fault that the journal may lack.
func (r *Run) Execute(ctx context.Context) (journal.Status, error) {
	running, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	r.invoked, r.abort = ctx, abort
	if r.past.reader != nil {
		defer r.past.reader.Close()
	}
	dealer := dealer{shard: r.options.Shard}
	for root := range r.job.Roots() {
		if running.Err() != nil {
			break
		}
		if hand, ours := dealer.deal(root); ours && (r.only == nil || r.only.root == root.Path) {
			r.walkTree(running, root, hand)
		}
	}
	if err := r.engine.Close(); err != nil {
		r.verdict.add(journal.Error, fmt.Sprintf("clean up: %v", err))
	}
	finish := r.verdict.finish()
	if ctx.Err() != nil {
		finish.Status = journal.Cancelled
	}
	finish.At = time.Now()
	r.write(finish)
	if err := r.journal.Close(); err != nil {
		return journal.Error, fmt.Errorf("write the journal: %w", err)
	}
	return finish.Status, nil
}

// HandOver gives the run folder to the user who ran sudo. Call it once the reports are written.
func (r *Run) HandOver() error { return r.journal.HandOver() }

// write journals a record. Work whose results would be lost is not worth doing, so a failure ends the run.
func (r *Run) write(record journal.Record) {
	if err := r.journal.Append(record); err != nil {
		r.verdict.add(journal.Error, fmt.Sprintf("write the journal: %v", err))
		r.abort(step.Failf(journal.Cancelled, "the journal could not be written"))
	}
	if r.options.Observe != nil {
		r.options.Observe(record)
	}
}

var errFailFast = step.Failf(journal.Cancelled, "stopped by --fail-fast")

// fail counts a failure against the run. The message is for one that no node's record explains.
func (r *Run) fail(status journal.Status, message string) {
	r.verdict.add(status, message)
	if r.options.FailFast {
		r.abort(errFailFast)
	}
}

// judge counts an outcome against the run, unless it is excused. A fault never is.
func (r *Run) judge(status journal.Status, excused bool, message string) {
	switch status {
	case journal.OK, journal.Cancelled, journal.Skipped:
	case journal.Error:
		r.fail(journal.Error, message)
	default:
		if !excused {
			r.fail(journal.Failed, message)
		}
	}
}
