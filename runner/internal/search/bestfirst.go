package search

import (
	"cmp"
	"math"
	"slices"
)

// bestFirst always expands the best node found so far, at whatever depth. A node is expanded again only when every
// other has been expanded as often.
type bestFirst struct {
	*Search
	// frontier is sorted with the next node to expand last.
	frontier   []*Node
	expansions map[*Node]int
	// cheapest is the least that an expansion has taken of the budget.
	cheapest int
}

func newBestFirst(s *Search, roots []*Node) *bestFirst {
	frontier := slices.Clone(roots)
	slices.Reverse(frontier)
	return &bestFirst{Search: s, frontier: frontier, expansions: map[*Node]int{}, cheapest: math.MaxInt32}
}

func (b *bestFirst) next() *Node {
	last := len(b.frontier) - 1
	if last < 0 {
		return nil
	}
	parent := b.frontier[last]
	b.frontier = b.frontier[:last]
	return parent
}

func (b *bestFirst) expanded(parent *Node, candidates int) {
	b.cheapest = min(b.cheapest, max(1, candidates*parent.repeats))
	if b.Reexpand && candidates > 0 {
		b.expansions[parent]++
		b.push(parent)
		return
	}
	b.drop(parent)
	b.trim()
}

func (b *bestFirst) wants(child *Node) bool { return b.expandable(child) }

func (b *bestFirst) observe(child *Node) {
	if b.expandable(child) {
		b.push(hold(child))
		b.trim()
	}
}

func (b *bestFirst) push(n *Node) {
	at, _ := slices.BinarySearchFunc(b.frontier, n, func(x, y *Node) int { return b.sooner(y, x) })
	b.frontier = slices.Insert(b.frontier, at, n)
}

func (b *bestFirst) sooner(x, y *Node) int {
	if order := cmp.Compare(b.expansions[x], b.expansions[y]); order != 0 {
		return order
	}
	// A root has no score to compare. It comes first, so that every first step is seen.
	if x.Parent == nil || y.Parent == nil {
		return cmp.Or(cmp.Compare(x.level, y.level), cmp.Compare(x.Index, y.Index))
	}
	return b.rank(x, y)
}

// trim drops the nodes that the budget cannot reach. With dead ends, which cost nothing, it can reach any.
func (b *bestFirst) trim() {
	if b.MaxNodes == 0 || !b.Planned {
		return
	}
	reach := (b.MaxNodes - b.granted + b.cheapest - 1) / b.cheapest
	if excess := len(b.frontier) - reach; excess > 0 {
		b.drop(b.frontier[:excess]...)
		b.frontier = b.frontier[excess:]
	}
}

func (b *bestFirst) abandon() {
	b.drop(b.frontier...)
	b.frontier = nil
}
