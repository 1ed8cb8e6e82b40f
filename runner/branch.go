package runner

import (
	"fmt"
	"slices"
	"time"

	"github.com/lfbatch/lfbatch/runner/internal/engine"
	"github.com/lfbatch/lfbatch/runner/internal/step"
	"github.com/lfbatch/lfbatch/runner/journal"
	"github.com/lfbatch/lfbatch/runner/spec"
)

// branch is a node of the walk. Only the walk's goroutine changes it, and not once it has finished, but for holds.
type branch struct {
	*spec.Node
	parent *branch
	// level counts from 1 within a group that repeats.
	level int
	// outcome is empty until the node has finished.
	outcome
	// holds counts who may still fork the snapshot.
	holds int
	// proposals counts the proposers that have run on this node.
	proposals int
}

// outcome is what running a node came to.
type outcome struct {
	status  journal.Status
	allowed bool
	metrics journal.Metrics
	// rows are its steps, for proposers to read.
	rows []*journal.Step
	// snapshot is nil unless the node is ok and may have children.
	snapshot engine.Snapshot
	state    step.State
	// saveIfChosen says that its contest decides whether it is saved, with these checkpoints.
	saveIfChosen bool
	checkpoints  []step.Kept
	// peak is the most memory that it held.
	peak int64
}

func (b *branch) child(node *spec.Node) *branch {
	child := &branch{Node: node, parent: b, level: 1}
	if b.Group == node.Group {
		child.level = b.level + 1
	}
	return child
}

func (b *branch) hold() *branch {
	b.holds++
	return b
}

// release gives up a hold, and frees the snapshot with the last.
func (w *walk) release(b *branch) {
	if b.holds--; b.holds == 0 && b.snapshot != nil {
		w.freeCheckpoints(&b.outcome)
		w.free(b.snapshot)
		b.snapshot = nil
	}
}

func (r *Run) free(snapshot engine.Snapshot) {
	if err := snapshot.Close(); err != nil {
		r.fail(journal.Error, fmt.Sprintf("free a snapshot: %v", err))
	}
}

// expand fills in a group for this node.
func (b *branch) expand(group *spec.Group) (*spec.Fanout, error) {
	metrics := make(map[string]string, len(b.metrics))
	for name, value := range b.metrics {
		metrics[name] = value.Text
	}
	return b.Expand(group, metrics)
}

// order gives a node's place in the plan: the indexes from the root down.
func (b *branch) order() (indexes []int) {
	for ; b != nil; b = b.parent {
		indexes = append(indexes, b.Index)
	}
	slices.Reverse(indexes)
	return indexes
}

// startRecord opens a node in the journal. A node that never ran has a zero time.
func startRecord(b *branch, at time.Time) *journal.Start {
	start := &journal.Start{Node: b.Path, Group: "root", Depth: b.Depth, Trial: b.Trial, Index: b.Index, Seed: b.Seed, At: at}
	if b.parent != nil {
		start.Parent, start.Group = b.parent.Path, b.Group.Name
		// A group that repeats is not in the list, and comes before the groups under it.
		start.GroupIndex = slices.Index(b.parent.Groups(), b.Group)
	}
	for _, param := range b.Params() {
		if param.Kind != spec.Null {
			start.Params = append(start.Params, journal.Param{
				Name:      param.Name,
				Value:     journal.Value{Text: param.Text, Number: param.Kind == spec.Number},
				Inherited: b.Inherits(param),
			})
		}
	}
	return start
}
