package runner

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/lfbatch/lfbatch/runner/internal/step"
	"github.com/lfbatch/lfbatch/runner/journal"
	"github.com/lfbatch/lfbatch/runner/spec"
)

// brood is the children of one parent in one group.
type brood struct {
	*walk
	parent *branch
	group  *spec.Group
	fan    *spec.Fanout
	// selection is the group's rule, or nil if every child that is ok goes on.
	selection *spec.Select
	// The children from next up to end wait to start. While any do, the brood holds its parent. A shard's are stride apart.
	next, end, stride int
	// proposed holds every child that the proposer has given, and seen their lines in canonical form.
	proposed []*branch
	seen     map[string]bool
	rounds   int
}

// newBrood returns nil if the group's values cannot be filled in for this parent.
func (w *walk) newBrood(parent *branch, group *spec.Group) *brood {
	fan, err := parent.expand(group)
	if err != nil {
		w.fail(journal.Failed, fmt.Sprintf("%s: group %s cannot start: %v", parent.Path, group.Name, err))
		return nil
	}
	b := &brood{walk: w, parent: parent, group: group, fan: fan, stride: 1}
	if w.only == nil {
		b.selection = fan.Select
	}
	return b
}

func (b *brood) demand() (*spec.Group, spec.Parallel) { return b.group, b.parallelOf(b.fan) }

func (b *brood) depth() int { return b.parent.Depth }

func (b *brood) pending() bool { return b.next < b.end }

// queue makes the children up to end wait for a slot.
func (b *brood) queue(end int) {
	was := b.pending()
	if b.end = end; b.pending() && !was {
		b.parent.hold()
	}
}

func (b *brood) pop() *branch {
	index := b.next
	b.next += b.stride
	if b.fan.Propose != nil {
		return b.proposed[index]
	}
	return b.parent.child(b.fan.Child(index))
}

// launch starts the next child, or under `parallel: all` every one that waits. wanted, if set, says whether a child
// with these metrics could still go on.
func (b *brood) launch(ctx context.Context, wanted func(*branch, journal.Metrics) bool, done func(*branch)) {
	parallel, count := b.parallelOf(b.fan), 1
	var together *cohort
	if parallel.All {
		count = (b.end - b.next + b.stride - 1) / b.stride
		together = newCohort(count, b.selection != nil && b.selection.First)
	}
	for range count {
		child, snapshot := b.pop(), b.parent.snapshot.Retain()
		b.start(ctx, &visit{
			walk: b.walk, node: child, origin: snapshot, borrowed: snapshot, inherited: b.parent.state,
			fertile: b.fertile(child, b.fan.Depth), wanted: wanted, cohort: together,
		}, parallel, func() {
			b.markSelected(child, false)
			done(child)
		})
	}
	if !b.pending() {
		b.release(b.parent)
	}
}

// skip gives up the children that wait, for the reason why ctx ended. After an interrupt they get no record, since
// nothing was decided about them. done, if set, gets the index of each.
func (b *brood) skip(ctx context.Context, done func(index int)) {
	if !b.pending() {
		return
	}
	var decided *step.Failure
	errors.As(context.Cause(ctx), &decided)
	for index := b.next; index < b.end; index += b.stride {
		if decided != nil {
			child := b.pop()
			child.status = journal.Skipped
			if b.past.finished(child.Path) == nil {
				b.write(startRecord(child, time.Time{}))
				b.write(&journal.End{Node: child.Path, Status: journal.Skipped, Error: journal.Text(decided.Message)})
			}
			b.markSelected(child, false)
		}
		if done != nil {
			done(index)
		}
	}
	b.next = b.end
	b.release(b.parent)
}

func (b *brood) markSelected(child *branch, selected bool) {
	if b.selection == nil {
		return
	}
	record := &journal.Selection{Node: child.Path, Selected: selected}
	if !b.selection.First {
		record.Metric, record.Better = b.selection.Metric, "lower"
		if b.selection.Max {
			record.Better = "higher"
		}
	}
	b.write(record)
}

// cohort keeps siblings in step under `parallel: all`. A nil cohort holds nobody back.
type cohort struct {
	restoring, measuring sync.WaitGroup
	// turns admits as many restores, or snapshots and judges, as there are CPUs. More would only queue inside the
	// time that is measured.
	turns chan struct{}
	// race lets the winner finish, since the others are only measured once it has.
	race bool
}

func newCohort(size int, race bool) *cohort {
	c := &cohort{turns: make(chan struct{}, runtime.NumCPU()), race: race}
	c.restoring.Add(size)
	c.measuring.Add(size)
	return c
}

// leave excuses a sibling that does not run.
func (c *cohort) leave() {
	if c != nil {
		c.restoring.Done()
		c.measuring.Done()
	}
}

// restore calls do in its turn, and returns once every sibling has had one.
func (c *cohort) restore(do func()) {
	if c == nil {
		do()
		return
	}
	c.inTurn(do)
	c.restoring.Done()
	c.restoring.Wait()
}

// finish calls do in its turn, once every sibling has been measured.
func (c *cohort) finish(do func()) {
	if c == nil || c.race {
		do()
		return
	}
	c.measuring.Done()
	c.measuring.Wait()
	c.inTurn(do)
}

func (c *cohort) inTurn(do func()) {
	c.turns <- struct{}{}
	defer func() { <-c.turns }()
	do()
}
