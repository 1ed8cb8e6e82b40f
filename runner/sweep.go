package runner

import (
	"fmt"

	"github.com/lfbatch/lfbatch/runner/internal/step"
)

// sweep runs a group that does not select. Each child that is ok goes on at once.
type sweep struct {
	*brood
	// begun says that the children have been asked for, and asking that the proposer is still at work.
	begun, asking bool
	// only is the index of the one child that --only wants, or nil.
	only *int
}

func newSweep(b *brood) *sweep {
	b.parent.hold()
	return &sweep{brood: b}
}

func (s *sweep) advance() progress {
	switch {
	case s.asking:
		return waiting
	case !s.begun:
		s.begin()
	case !s.pending():
		return finished
	case s.ctx.Err() != nil:
		s.skip(s.ctx, nil)
	default:
		s.launch(s.ctx, nil, s.childDone)
	}
	return moved
}

func (s *sweep) begin() {
	s.begun = true
	switch {
	case s.ctx.Err() != nil:
		s.release(s.parent)
	case s.fan.Propose == nil:
		s.offered(s.fan.Len(), nil)
	default:
		s.asking = true
		s.propose(s.ctx, s.offered)
	}
}

func (s *sweep) offered(count int, err error) {
	s.asking = false
	switch {
	case err != nil:
		s.judge(step.StatusOf(err), s.fan.AllowFailure && s.only == nil, "")
	case s.only != nil && *s.only >= count:
		s.lost(fmt.Sprintf("group %s has %d children under %s", s.group.Name, count, s.parent.Path))
	case s.only != nil:
		s.next = *s.only
		s.queue(s.next + 1)
	case count == 0 && s.parent.Group == s.group:
		// After a dead end, the level before is the last.
		s.descend(s.parent.hold())
	default:
		s.queue(count)
	}
	s.release(s.parent)
}

func (s *sweep) childDone(child *branch) {
	s.judge(child.status, child.allowed, "")
	if s.only != nil || child.level >= s.fan.Depth || child.snapshot == nil {
		s.descend(child)
		return
	}
	s.open(child, s.group)
	s.release(child)
}
