package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lfbatch/lfbatch/runner/internal/engine"
	"github.com/lfbatch/lfbatch/runner/internal/step"
	"github.com/lfbatch/lfbatch/runner/journal"
)

// dormant stands for the snapshot of a node that finished before the run was resumed. It is made again, by replaying
// the node's steps, only if something wakes it. Until then it holds its parent's.
type dormant struct {
	// Snapshot, state and checkpoints are set once it is awake.
	engine.Snapshot
	state       step.State
	checkpoints []step.Kept

	visit   *visit
	was     outcome
	handles atomic.Int64
	once    sync.Once
	err     error
}

// newDormant takes over the visit's handle on its parent.
func newDormant(v *visit, was outcome) *dormant {
	d := &dormant{visit: v, was: was}
	d.handles.Store(1)
	return d
}

// wake makes origin ready to be forked or saved, and returns the state that goes with it: the one given, unless it
// had to be replayed.
func wake(ctx context.Context, origin engine.Origin, state step.State) (step.State, error) {
	d, asleep := origin.(*dormant)
	if !asleep {
		return state, nil
	}
	if ctx.Err() != nil {
		return state, step.Explain(ctx, ctx.Err())
	}
	d.once.Do(func() {
		d.err = d.replay()
		if v := d.visit; v.borrowed != nil {
			v.free(v.borrowed)
			v.borrowed = nil
		}
	})
	return d.state, d.err
}

func (d *dormant) Retain() engine.Snapshot {
	d.handles.Add(1)
	return d
}

func (d *dormant) Close() (err error) {
	if d.handles.Add(-1) > 0 {
		return nil
	}
	for _, kept := range d.checkpoints {
		err = errors.Join(err, kept.Snapshot.Close())
	}
	for _, held := range []engine.Snapshot{d.Snapshot, d.visit.borrowed} {
		if held != nil {
			err = errors.Join(err, held.Close())
		}
	}
	return err
}

// replay leaves the node's records, logs and artifacts as they are. It lasts as long as the walk, since others may
// wait for it besides the one who asked.
func (d *dormant) replay() (err error) {
	v, ctx := d.visit, d.visit.ctx
	if v.node.parent == nil {
		err = v.prepareRoot()
	}
	if err == nil {
		v.inherited, err = wake(ctx, v.origin, v.inherited)
	}
	if err != nil {
		return step.Explain(ctx, err)
	}
	v.sayf("replaying %s", v.node.Path)
	config := v.config(step.PhaseSteps, v.work.Steps)
	config.Started, config.Logs, config.Write = time.Now(), step.OpenLogs(noLogs{}, v.node.Path, v.work.Limits.Output), func(journal.Record) {}
	if v.standsIn() {
		config.Steps = nil
	}
	session := step.New(config, v.inherited)
	if err = errors.Join(d.run(ctx, session), session.Close()); err != nil {
		// The descendant that waits has done nothing wrong, so for it this is a fault.
		return step.Explain(ctx, fmt.Errorf("%s was ok, but could not be replayed: %s", v.node.Path, withStderr(err, session).Error()))
	}
	metrics := session.Metrics()
	for _, name := range slices.Sorted(maps.Keys(metrics)) {
		if now, was := metrics[name].Text, d.was.metrics[name].Text; now != was && len(v.work.Judge) == 0 {
			v.sayf("warning: replayed, %s has %s=%q; the tables keep %q", v.node.Path, name, now, was)
		}
	}
	return nil
}

func (d *dormant) run(ctx context.Context, session *step.Session) (err error) {
	if err := session.Launch(ctx, d.visit.origin); err != nil {
		return err
	}
	if err := session.Run(ctx, d.visit.work.Limits.Timeout); err != nil {
		return err
	}
	if d.was.saveIfChosen {
		d.checkpoints = session.Checkpoints()
	}
	d.Snapshot, d.state, err = session.Stop(ctx)
	return err
}

type noLogs struct{}

func (n noLogs) Log(string, journal.Stream) io.WriteCloser { return n }
func (noLogs) Write(data []byte) (int, error)              { return len(data), nil }
func (noLogs) Close() error                                { return nil }
