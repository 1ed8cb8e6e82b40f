package runner

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lfbatch/lfbatch/runner/internal/engine"
	"github.com/lfbatch/lfbatch/runner/internal/step"
	"github.com/lfbatch/lfbatch/runner/journal"
	"github.com/lfbatch/lfbatch/runner/spec"
)

// visit is the life of one node: restore, steps, measurement, snapshot and judge. It has a goroutine of its own, and
// of the walk it only uses what never changes.
type visit struct {
	*walk
	node *branch
	slot *slot
	// origin is what it starts from. borrowed is the same, if that is a handle which the visit must close.
	origin    engine.Origin
	borrowed  engine.Snapshot
	inherited step.State
	// fertile says that it may get children. wanted, if set, knows better once its metrics are known.
	fertile bool
	wanted  func(*branch, journal.Metrics) bool
	cohort  *cohort

	work    *spec.Work
	started time.Time
	logs    *step.Logs
	session *step.Session
	// unmatched are the artifact patterns that have matched nothing so far.
	unmatched []string
	end       journal.End
	result    outcome
	err       error
}

func (v *visit) run(ctx context.Context) outcome {
	v.cohort.restore(func() { v.note(v.restore(ctx)) })
	if v.borrowed != nil {
		v.free(v.borrowed)
	}
	if v.err == nil {
		v.runSteps(ctx)
	}
	v.cohort.finish(func() {
		if v.session != nil {
			v.finish(ctx)
		}
	})
	if step.StatusOf(v.err) == journal.Failed && v.invoked.Err() != nil {
		// A shutdown, or Slurm, signals the workload too. Dying of that is no result.
		v.err = step.Failf(journal.Cancelled, "interrupted (%v)", v.err)
	}
	v.end.Node, v.end.Status, v.end.Metrics = v.node.Path, step.StatusOf(v.err), v.result.metrics
	if v.err != nil {
		v.end.Error = journal.Text(v.err.Error())
	}
	v.settleSave()
	if v.result.snapshot != nil && (v.err != nil || !v.fertile) {
		v.free(v.result.snapshot)
		v.result.snapshot = nil
	}
	v.write(&v.end)
	v.result.status, v.result.allowed = v.end.Status, v.end.Allowed
	return v.result
}

// note keeps the first error, unless a later one is a fault, which must not hide behind the workload's failure.
func (v *visit) note(err error) {
	if v.err == nil {
		v.err = err
	} else if step.StatusOf(err) == journal.Error && step.StatusOf(v.err) != journal.Error {
		v.err = fmt.Errorf("%w (after: %s)", err, v.err.Error())
	}
}

func (v *visit) restore(ctx context.Context) (err error) {
	// A replay of its parent is no part of this node's time.
	v.inherited, err = wake(ctx, v.origin, v.inherited)
	if err == nil && v.past.nodes[v.node.Path] != nil {
		err = v.journal.Forget(v.node.Path)
	}
	v.started = time.Now()
	if v.write(startRecord(v.node, v.started)); err != nil {
		return err
	}
	if v.work, err = v.node.Work(); err != nil {
		return err
	}
	v.end.Allowed, v.unmatched = v.work.AllowFailure, v.work.Artifacts
	v.fertile = v.fertile || v.savedIfChosen()
	if v.standsIn() {
		v.work.Steps = nil
	}
	v.logs = step.OpenLogs(v.journal, v.node.Path, v.work.Limits.Output)
	config := v.config(step.PhaseSteps, v.work.Steps)
	config.SampleEvery, config.CheckpointEvery, config.CheckpointKeep = v.tree.SampleEvery, v.work.CheckpointEvery, v.work.CheckpointKeep
	v.session = step.New(config, v.inherited)
	v.slot.session.Store(v.session)
	if err := v.session.Launch(ctx, v.origin); err != nil {
		return err
	}
	if v.borrowed != nil {
		v.end.Restore = new(time.Since(v.started))
	}
	return nil
}

func (v *visit) config(phase string, steps []spec.Step) step.Config {
	return step.Config{
		Node: v.node.Node, Phase: phase, Steps: steps, Started: v.started, HostDir: v.job.Dir,
		Limits: v.work.Limits, Record: v.work.Record, Logs: v.logs, Write: v.write,
	}
}

// runSteps also measures a node that failed, and keeps its artifacts: they may say why.
func (v *visit) runSteps(ctx context.Context) {
	began := time.Now()
	v.note(v.session.Run(ctx, v.work.Limits.Timeout))
	v.end.Steps = new(time.Since(began))
	v.note(v.session.Measure(&v.end))
	if total, err := v.engine.Memory(); err != nil {
		v.note(fmt.Errorf("measure the tree's memory: %w", err))
	} else {
		v.end.MemoryTotal = &total
	}
	v.result.peak = *cmp.Or(v.end.MemoryPeak, v.end.Memory, new(int64))
	v.collect(ctx, v.session)
}

func (v *visit) collect(ctx context.Context, session *step.Session) {
	if ctx.Err() != nil || len(v.work.Artifacts) == 0 {
		return
	}
	unmatched, err := session.Collect(ctx, v.work.Artifacts, v.tree.Base.Workdir, journal.ArtifactDir(v.dir, v.node.Path))
	v.note(err)
	v.unmatched = slices.DeleteFunc(unmatched, func(pattern string) bool { return !slices.Contains(v.unmatched, pattern) })
}

// finish ends the container, with a snapshot if anything needs one, and has the node judged.
func (v *visit) finish(ctx context.Context) {
	v.keepForSaving()
	if v.err == nil && (len(v.work.Judge) > 0 || v.savedNow() || v.mayGoOn()) {
		var err error
		if v.result.snapshot, v.result.state, err = v.session.Stop(ctx); err != nil {
			v.note(fmt.Errorf("snapshot: %w", err))
		}
	}
	v.note(v.session.Close())
	v.result.metrics, v.result.rows = v.session.Metrics(), v.session.Rows()
	if v.standsIn() {
		v.options.From.passOn(&v.result)
	}
	v.end.Stdout = journal.Text(v.session.MainOutput())
	if v.err == nil && len(v.work.Judge) > 0 {
		v.runJudge(ctx)
	}
	if v.err == nil {
		for _, pattern := range v.unmatched {
			v.logs.Notef("no file matches the artifact %s", pattern)
		}
	}
	if err := v.logs.Close(); err != nil {
		v.note(fmt.Errorf("write the logs: %w", err))
	}
}

// mayGoOn spares a loser its snapshot. Under `record` the score can change until the container has ended.
func (v *visit) mayGoOn() bool {
	if !v.fertile || v.wanted == nil || v.work.Record != nil {
		return v.fertile
	}
	metrics := v.session.Metrics()
	return v.ask(func() bool { return v.wanted(v.node, metrics) })
}

func (v *visit) runJudge(ctx context.Context) {
	judge := step.New(v.config(step.PhaseJudge, v.work.Judge), v.result.state)
	v.slot.session.Store(judge)
	if err := judge.Launch(ctx, v.result.snapshot); err != nil {
		v.note(fmt.Errorf("fork for the judge: %w", err))
		return
	}
	v.note(judge.Run(ctx, v.work.Limits.Timeout-*v.end.Steps))
	_, peak := judge.Memory()
	v.result.peak = max(v.result.peak, peak)
	v.collect(ctx, judge)
	v.note(judge.Close())
	maps.Copy(v.result.metrics, judge.Metrics())
	v.result.rows = append(v.result.rows, judge.Rows()...)
}
