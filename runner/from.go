package runner

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/lfbatch/lfbatch/runner/internal/engine"
	"github.com/lfbatch/lfbatch/runner/internal/step"
	"github.com/lfbatch/lfbatch/runner/journal"
)

// From is a saved node that takes the place of the job's base and warm-up.
type From struct {
	// Name says where it comes from, for the record.
	Name  string
	Saved *journal.Saved
	// Metrics and Steps become the root's, as its children and their proposers see it.
	Metrics journal.Metrics
	Steps   []*journal.Step
}

// loaded is the snapshot of a From. It lasts as long as the engine.
type loaded struct {
	snapshot engine.Snapshot
	digest   string
}

func (f *From) load(ctx context.Context, machine engine.Engine) (l loaded, err error) {
	if f != nil {
		if l.snapshot, l.digest, err = machine.Load(ctx, f.Saved.ID); err != nil {
			err = fmt.Errorf("--from %s: %w", f.Name, err)
		}
	}
	return l, err
}

// rootOrigin returns what the tree's root starts from, and the digest of its image.
func (w *walk) rootOrigin() (engine.Origin, step.State, string, error) {
	if from := w.options.From; from != nil {
		return w.loaded.snapshot, step.StateOf(from.Saved), w.loaded.digest, nil
	}
	origin, digest, err := w.engine.Prepare(w.ctx, sandboxBase(w.tree), w.options.Log)
	return origin, step.State{}, digest, err
}

// standsIn says that the node is a root which From replaces.
func (v *visit) standsIn() bool { return v.options.From != nil && v.node.parent == nil }

func (f *From) passOn(root *outcome) {
	metrics := journal.Metrics{}
	maps.Copy(metrics, f.Metrics)
	maps.Copy(metrics, root.metrics)
	root.metrics, root.rows = metrics, slices.Clone(f.Steps)
}
