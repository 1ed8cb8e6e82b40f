package runner

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lfbatch/lfbatch/runner/internal/step"
	"github.com/lfbatch/lfbatch/runner/journal"
	"github.com/lfbatch/lfbatch/runner/spec"
)

// walk is the run of one tree. Its fields belong to the goroutine in loop; others reach them through events.
type walk struct {
	*Run
	ctx  context.Context
	tree *spec.Tree
	// groups are all the job's groups, each before those under it.
	groups []*spec.Group
	stack  []source
	// pools holds the parents of each group that selects among them all, until no more can come.
	pools  map[*spec.Group][]*brood
	slots  slots
	events chan func()
	// memories are the events that wait to be recalled, and ready the new work that has a slot and waits for them.
	memories []memory
	ready    []func()
	hand     hand
	best     *journal.Best
	// baseline is nil if no group saves. It is set before any child starts.
	baseline *baseline
}

// source is a group with nodes still to start or to wait for.
type source interface {
	// demand says which group its nodes are of, and how many may run at once.
	demand() (*spec.Group, spec.Parallel)
	// depth is that of its first parent.
	depth() int
	// advance starts what it can in one slot. After the walk has been cut short it starts nothing, and winds up.
	advance() progress
}

type progress int

const (
	// moved says that the source changed something, waiting that it can do nothing until a running node ends.
	moved progress = iota
	waiting
	finished
)

func (r *Run) walkTree(ctx context.Context, node *spec.Node, hand hand) {
	w := &walk{
		Run: r, hand: hand, ctx: ctx, groups: preorder(node.Groups()), pools: map[*spec.Group][]*brood{},
		slots: newSlots(r.engine), events: make(chan func()),
	}
	root := &branch{Node: node}
	visit, err := w.prepare(root)
	if err != nil {
		err = step.Explain(ctx, err)
		r.write(startRecord(root, time.Now()))
		r.write(&journal.End{Node: node.Path, Status: step.StatusOf(err), Error: journal.Text(err.Error())})
		r.judge(step.StatusOf(err), false, "")
		return
	}
	w.start(ctx, visit, spec.Parallel{N: 1}, func() {
		r.judge(root.status, root.allowed, "")
		w.holdBaseline(root)
		w.descend(root)
	})
	w.loop()
	w.settleBaseline(false)
}

func (w *walk) prepare(root *branch) (*visit, error) {
	var err error
	if w.tree, err = root.Tree(); err != nil {
		return nil, err
	}
	v := &visit{walk: w, node: root, fertile: w.fertile(root, 0)}
	if w.past.finished(root.Path) != nil {
		return v, nil
	}
	return v, v.prepareRoot()
}

func (v *visit) prepareRoot() (err error) {
	var digest string
	if v.origin, v.inherited, digest, err = v.rootOrigin(); err != nil {
		return err
	}
	if v.past.finished(v.node.Path) != nil && !slices.Contains(v.past.reader.Meta.Images, digest) {
		v.sayf("warning: the image %s has changed since %s first ran", v.tree.Base.Image, v.node.Path)
	}
	if err := v.journal.AddImage(digest); err != nil {
		return fmt.Errorf("record the image's digest: %w", err)
	}
	return nil
}

func preorder(groups []*spec.Group) (all []*spec.Group) {
	for _, group := range groups {
		all = append(append(all, group), preorder(group.Groups())...)
	}
	return all
}

func (w *walk) loop() {
	for {
		w.dispatch()
		if w.recallNext() {
			continue
		}
		for _, work := range w.ready {
			go work()
		}
		w.ready = nil
		if !w.slots.idle() {
			(<-w.events)()
		} else if !w.openPool() {
			return
		}
	}
}

// push keeps the deepest source on top. A shallow node that ends late would otherwise bury half-finished subtrees,
// with their snapshots.
func (w *walk) push(s source) {
	at := len(w.stack)
	for at > 0 && w.stack[at-1].depth() > s.depth() {
		at--
	}
	w.stack = slices.Insert(w.stack, at, s)
}

// dispatch fills the free slots. A source that has no room holds back those below it, which could starve it.
func (w *walk) dispatch() {
	for i := len(w.stack) - 1; i >= 0; {
		source := w.stack[i]
		if w.ctx.Err() == nil && !w.slots.admit(source.demand()) {
			return
		}
		switch source.advance() {
		case waiting:
			i--
			continue
		case finished:
			// It may have pushed others below itself.
			i += slices.Index(w.stack[i:], source)
			w.stack = slices.Delete(w.stack, i, i+1)
		case moved:
		}
		i = len(w.stack) - 1
	}
}

// openPool starts the first group that waits for all its parents. With nothing else left to run, they have all come.
func (w *walk) openPool() bool {
	for _, group := range w.groups {
		if broods := w.pools[group]; len(broods) > 0 {
			delete(w.pools, group)
			slices.SortFunc(broods, func(a, b *brood) int { return slices.Compare(a.parent.order(), b.parent.order()) })
			w.push(newContest(w, broods))
			return true
		}
	}
	return false
}

// start runs a node in a slot of its own. Then done is called on the walk's goroutine, and takes over its hold.
func (w *walk) start(ctx context.Context, v *visit, parallel spec.Parallel, done func()) {
	v.slot = w.slots.take(v.node.Group, parallel)
	deliver := func(o outcome) {
		w.slots.give(v.slot, o.peak)
		v.node.outcome = o
		v.node.hold()
		done()
	}
	if n := w.past.finished(v.node.Path); n != nil {
		v.cohort.leave()
		w.remember(v.turn(n), func() { deliver(v.recall(n)) })
		return
	}
	w.ready = append(w.ready, func() {
		o := v.run(ctx)
		w.events <- func() { deliver(o) }
	})
}

// ask returns the answer to a question that only the walk's goroutine can settle.
func (w *walk) ask(question func() bool) bool {
	answer := make(chan bool, 1)
	w.events <- func() { answer <- question() }
	return <-answer
}

// fertile says whether a node of a group with this many levels may get children.
func (w *walk) fertile(b *branch, levels int) bool {
	if w.only != nil {
		return b.Depth < len(w.only.turns)
	}
	return b.level < levels || len(b.Groups()) > 0
}

// descend opens the groups under a node that goes on, and gives up the caller's hold on it.
func (w *walk) descend(b *branch) {
	defer w.release(b)
	switch {
	case b.snapshot == nil || w.ctx.Err() != nil:
	case w.only != nil:
		w.follow(b)
	default:
		for _, group := range slices.Backward(b.Groups()) {
			w.open(b, group)
		}
	}
}

func (w *walk) open(parent *branch, group *spec.Group) {
	share, ours := w.shareOf(parent, group)
	if !ours {
		return
	}
	b := w.newBrood(parent, group)
	switch {
	case b == nil:
	case b.fan.Select == nil:
		b.next, b.end, b.stride = share.first, share.first, share.stride
		w.push(newSweep(b))
	case b.fan.Select.AmongGroup:
		parent.hold()
		w.pools[group] = append(w.pools[group], b)
	default:
		parent.hold()
		w.push(newContest(w, []*brood{b}))
	}
}
