package runner

import (
	"slices"

	"github.com/lfbatch/lfbatch/runner/journal"
	"github.com/lfbatch/lfbatch/runner/spec"
)

// dealer deals a job's parts to the shards in turn, in plan order. It uses no result, so all shards agree.
type dealer struct {
	shard journal.Shard
	dealt int
}

// hand is a shard's share of one tree. For each of the root's groups in which it has any, it says which children.
// A nil hand is the whole tree.
type hand map[*spec.Group]share

// share is every stride-th child, from first.
type share struct{ first, stride int }

var everyChild = share{0, 1}

// deal returns this shard's hand in the next tree, and whether it holds anything.
func (d *dealer) deal(root *spec.Node) (hand, bool) {
	if d.shard.Of == 0 {
		return nil, true
	}
	if len(root.Groups()) == 0 {
		return nil, d.take(1) == 0
	}
	h := hand{}
	for _, group := range root.Groups() {
		if count := separable(root, group); count == 0 {
			if d.take(1) == 0 {
				h[group] = everyChild
			}
		} else if first := d.take(count); first < count {
			h[group] = share{first, d.shard.Of}
		}
	}
	return h, len(h) > 0
}

// take deals some parts, and returns how many come before this shard's turn.
func (d *dealer) take(parts int) int {
	wait := (d.shard.Index - 1 - d.dealt%d.shard.Of + d.shard.Of) % d.shard.Of
	d.dealt += parts
	return wait
}

// separable counts the children of a root's group if they can run on different machines, and is otherwise 0.
func separable(root *spec.Node, group *spec.Group) int {
	fan, err := root.Expand(group, nil)
	if err != nil || fan.Select != nil || slices.ContainsFunc(preorder(group.Groups()), (*spec.Group).MayPool) {
		return 0
	}
	return fan.Len()
}

// Parts counts the parts of a job that are dealt to shards. More shards than that have nothing to do.
func Parts(job *spec.Job) int {
	d := dealer{shard: journal.Shard{Index: 1, Of: 1}}
	for root := range job.Roots() {
		d.deal(root)
	}
	return d.dealt
}

// shareOf returns the children of a group that are this shard's, if any are.
func (w *walk) shareOf(parent *branch, group *spec.Group) (share, bool) {
	if w.hand == nil || parent.parent != nil {
		return everyChild, true
	}
	s, ok := w.hand[group]
	return s, ok
}
