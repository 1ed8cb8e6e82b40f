package runner

import (
	"cmp"
	"runtime"
	"sync/atomic"

	"github.com/lfbatch/lfbatch/runner/internal/engine"
	"github.com/lfbatch/lfbatch/runner/internal/step"
	"github.com/lfbatch/lfbatch/runner/spec"
)

// slots decides whether one more node may run.
type slots struct {
	engine engine.Engine
	taken  map[*slot]struct{}
	// peaks holds the most memory that a finished node of each group has held.
	peaks map[*spec.Group]int64
}

// slot is one node's place. Its judge runs in the same slot, and a proposer in the one that a child would get.
type slot struct {
	group    *spec.Group
	parallel spec.Parallel
	// session is what runs in it now.
	session atomic.Pointer[step.Session]
}

func newSlots(machine engine.Engine) slots {
	return slots{engine: machine, taken: map[*slot]struct{}{}, peaks: map[*spec.Group]int64{}}
}

func (s *slots) idle() bool { return len(s.taken) == 0 }

// admit holds a newcomer to its own limit and to those of the running nodes, so `parallel: 1` means alone.
// Siblings under `all` have the machine to themselves.
func (s *slots) admit(group *spec.Group, parallel spec.Parallel) bool {
	if s.idle() {
		return true
	}
	room := func(p spec.Parallel) bool { return !p.All && len(s.taken) < p.N }
	if !room(parallel) {
		return false
	}
	for running := range s.taken {
		if !room(running.parallel) {
			return false
		}
	}
	return s.fits(group)
}

// fits says whether there is memory for a newcomer and the running nodes to peak as their groups have before.
func (s *slots) fits(group *spec.Group) bool {
	needed := s.peaks[group]
	for running := range s.taken {
		needed += s.peaks[running.group]
	}
	if needed == 0 {
		return true
	}
	available, err := s.engine.Available()
	if err != nil {
		return false
	}
	// What the running nodes hold already is no longer available. It is only read when it matters.
	for running := range s.taken {
		if session := running.session.Load(); needed > available && session != nil {
			held, _ := session.Memory()
			needed -= min(held, s.peaks[running.group])
		}
	}
	return needed <= available
}

func (s *slots) take(group *spec.Group, parallel spec.Parallel) *slot {
	taken := &slot{group: group, parallel: parallel}
	s.taken[taken] = struct{}{}
	return taken
}

func (s *slots) give(taken *slot, peak int64) {
	delete(s.taken, taken)
	s.peaks[taken.group] = max(s.peaks[taken.group], peak)
}

// parallelOf settles how many of a group's nodes run at once.
func (w *walk) parallelOf(fan *spec.Fanout) spec.Parallel {
	parallel := cmp.Or(fan.Parallel, w.options.Parallel, w.tree.Parallel, spec.Parallel{N: runtime.NumCPU()})
	if most := w.options.Parallel.N; most > 0 {
		parallel.N = min(parallel.N, most)
	}
	return parallel
}
