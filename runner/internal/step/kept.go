package step

import (
	"github.com/lfbatch/lfbatch/runner/internal/engine"
	"github.com/lfbatch/lfbatch/runner/journal"
)

// Kept is a handle on a snapshot that may be saved.
type Kept struct {
	// Checkpoint is empty for a node's own snapshot.
	Checkpoint string
	Snapshot   engine.Snapshot
	State      State
}

// Checkpoints returns a new handle on each checkpoint that the session holds. Call it before Stop or Close.
func (s *Session) Checkpoints() (kept []Kept) {
	s.writing.Wait()
	for _, p := range s.kept {
		if p.snapshot != nil && !p.broken.Load() {
			kept = append(kept, Kept{p.name, p.snapshot.Retain(), State{shell: p.shell}})
		}
	}
	return kept
}

// Alive says whether the session has a container that still runs.
func (s *Session) Alive() bool { return s.container != nil && !isDone(s.container.Done()) }

// Record returns the journal's record of the snapshot, once that has been saved.
func (k Kept) Record(node, id string, identity []byte) *journal.Saved {
	return &journal.Saved{
		Node: node, Checkpoint: k.Checkpoint, ID: id, Identity: journal.Text(identity),
		ShellDir: k.State.shell.dir, ShellEnv: k.State.shell.changed,
	}
}

// StateOf returns what a fork of a saved snapshot inherits.
func StateOf(saved *journal.Saved) State {
	return State{shell: shellState{dir: saved.ShellDir, changed: saved.ShellEnv}}
}
