package runner

import (
	"fmt"
	"slices"
	"sync"

	"github.com/lfbatch/lfbatch/runner/internal/step"
	"github.com/lfbatch/lfbatch/runner/journal"
	"github.com/lfbatch/lfbatch/runner/spec"
)

// baseline is a tree's root, which is saved with the first node, since `diff` compares with it.
type baseline struct {
	node *spec.Node
	kept step.Kept
	once sync.Once
}

// holdBaseline keeps the root's snapshot if any group may save.
func (w *walk) holdBaseline(root *branch) {
	if n := w.past.finished(root.Path); n != nil && n.saved {
		return
	}
	if root.snapshot != nil && slices.ContainsFunc(w.groups, (*spec.Group).MaySave) {
		w.baseline = &baseline{node: root.Node, kept: step.Kept{Snapshot: root.snapshot.Retain(), State: root.state}}
	}
}

// settleBaseline lets go of the root's snapshot, after saving it if that is asked for.
func (w *walk) settleBaseline(save bool) {
	if b := w.baseline; b != nil {
		b.once.Do(func() {
			if save {
				w.saveSnapshot(b.node, b.kept)
			}
			w.free(b.kept.Snapshot)
		})
	}
}

// save writes a node's snapshot, if it has one, and its checkpoints to disk.
func (w *walk) save(node *spec.Node, o *outcome) {
	all := o.checkpoints
	if d, asleep := o.snapshot.(*dormant); asleep {
		// If this fails, so does the save below.
		if _, err := wake(w.invoked, d, o.state); err == nil {
			all = d.checkpoints
		}
	}
	if o.snapshot != nil {
		all = append(slices.Clip(all), step.Kept{Snapshot: o.snapshot, State: o.state})
	}
	for _, kept := range all {
		w.settleBaseline(true)
		w.saveSnapshot(node, kept)
	}
}

func (w *walk) saveSnapshot(node *spec.Node, kept step.Kept) {
	// Whatever has earned its save gets it, even when --fail-fast ends the run meanwhile.
	var id string
	var err error
	if kept.State, err = wake(w.invoked, kept.Snapshot, kept.State); err == nil {
		id, err = kept.Snapshot.Save(w.invoked)
	}
	if err == nil {
		w.write(kept.Record(node.Path, id, node.Identity()))
	} else if w.invoked.Err() == nil {
		w.fail(journal.Error, fmt.Sprintf("%s: %v", node.Path, err))
	}
}

func (r *Run) freeCheckpoints(o *outcome) {
	for _, kept := range o.checkpoints {
		r.free(kept.Snapshot)
	}
	o.checkpoints = nil
}

// savedIfChosen says that the node's contest decides whether it is saved.
func (v *visit) savedIfChosen() bool { return v.work.Save == spec.SaveSelected && v.wanted != nil }

// savedNow says whether the node is saved if it ends as it stands.
func (v *visit) savedNow() bool {
	switch step.StatusOf(v.err) {
	case journal.OK:
		return v.work.Save == spec.SaveAll || (v.work.Save == spec.SaveSelected && v.wanted == nil)
	case journal.Failed, journal.Timeout, journal.OOM:
		return v.work.Save == spec.SaveAll || v.work.Save == spec.SaveFailed
	default:
		return false
	}
}

// keepForSaving takes what ending the container would lose: the checkpoints, and the snapshot of a node that failed.
func (v *visit) keepForSaving() {
	if v.work.Save != spec.SaveNone {
		v.result.checkpoints = v.session.Checkpoints()
	}
	if v.err == nil || !v.savedNow() {
		return
	}
	if !v.session.Alive() {
		v.logs.Notef("the node is not saved: its container has ended")
		return
	}
	var err error
	if v.result.snapshot, v.result.state, err = v.session.Stop(v.invoked); err != nil {
		v.logs.Notef("the node is not saved: %v", err)
	}
}

// settleSave saves a node that has ended, or leaves that to its contest.
func (v *visit) settleSave() {
	if v.session == nil {
		return
	}
	if v.savedNow() {
		v.save(v.node.Node, &v.result)
	}
	if v.result.saveIfChosen = v.err == nil && v.result.snapshot != nil && v.savedIfChosen(); !v.result.saveIfChosen {
		v.freeCheckpoints(&v.result)
	}
}
