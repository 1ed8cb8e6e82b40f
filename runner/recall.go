package runner

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lfbatch/lfbatch/runner/journal"
)

// A resumed run walks its trees from the start. Work that the journal holds takes its slot as before, and its result
// is delivered in the order in which it first came. So every search retraces its steps, even one that depends on
// which node ended first. New work waits until nothing is left to recall.

// memory is an event from the journal, with its record's number.
type memory struct {
	number  int
	deliver func()
}

// remember queues an event. The queue has the earliest last.
func (w *walk) remember(number int, deliver func()) {
	at, _ := slices.BinarySearchFunc(w.memories, number, func(m memory, number int) int { return cmp.Compare(number, m.number) })
	w.memories = slices.Insert(w.memories, at, memory{number, deliver})
}

// recallNext delivers the earliest event from the journal, if there is one.
func (w *walk) recallNext() bool {
	last := len(w.memories) - 1
	if last < 0 {
		return false
	}
	next := w.memories[last]
	w.memories = w.memories[:last]
	next.deliver()
	return true
}

// turn orders a finished node among the memories. One that its contest had not heard of comes after all the others.
func (v *visit) turn(n *pastNode) int {
	if v.wanted == nil {
		return n.ended
	}
	return cmp.Or(n.reported, v.past.records+n.ended)
}

// recall takes the place of run for a node that has finished.
func (v *visit) recall(n *pastNode) outcome {
	o := outcome{status: n.end.Status, allowed: n.end.Allowed, metrics: n.end.Metrics, peak: *cmp.Or(n.end.MemoryPeak, n.end.Memory, new(int64))}
	var err error
	if o.rows, err = v.past.rows(n); err == nil && o.status == journal.OK {
		v.work, err = v.node.Work()
	}
	if err != nil {
		v.fail(journal.Error, fmt.Sprintf("recall %s: %v", v.node.Path, err))
		o.status = journal.Error
	}
	if v.standsIn() {
		v.options.From.passOn(&o)
	}
	if o.status == journal.OK && (v.fertile || v.savedIfChosen()) {
		o.saveIfChosen = v.savedIfChosen() && !n.saved
		o.snapshot = newDormant(v, o)
	} else if v.borrowed != nil {
		v.free(v.borrowed)
	}
	return o
}
