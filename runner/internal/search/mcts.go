package search

import (
	"math"
	"slices"
)

// exploration is UCB1's constant for rewards between 0 and 1.
const exploration = math.Sqrt2

// mcts is Monte Carlo tree search by UCT. A child's own score takes the place of a random playout.
type mcts struct {
	*Search
	// top stands above the roots.
	top  *arm
	arms map[*Node]*arm
	// lowest and highest scale rewards to between 0 and 1, so that a metric's unit does not matter.
	lowest, highest float64
}

// arm is what is known about a node and everything under it.
type arm struct {
	node     *Node
	parent   *arm
	children []*arm
	// visits counts the nodes at or under this one from when they were granted, so that work in flight steers the
	// next choice elsewhere. Only scored nodes count towards the mean: a missing score is not a zero.
	visits, scored int
	total          float64
	// width is the number of its own children.
	width int
	// ready says that the node can be expanded now. readyBelow counts such nodes at or under this one.
	ready      bool
	readyBelow int
}

func newMCTS(s *Search, roots []*Node) *mcts {
	m := &mcts{Search: s, top: &arm{}, arms: map[*Node]*arm{}, lowest: math.Inf(1), highest: math.Inf(-1)}
	for _, root := range roots {
		m.adopt(m.top, root)
	}
	m.top.visits = len(roots)
	return m
}

// adopt adds a node that is ready to be expanded. Children stay in plan order, which settles ties.
func (m *mcts) adopt(parent *arm, n *Node) *arm {
	a := &arm{node: n, parent: parent, visits: 1}
	m.arms[n] = a
	at, _ := slices.BinarySearchFunc(parent.children, a, func(x, y *arm) int { return x.node.Index - y.node.Index })
	parent.children = slices.Insert(parent.children, at, a)
	a.setReady(true)
	return a
}

func (a *arm) setReady(ready bool) {
	a.ready = ready
	change := -1
	if ready {
		change = 1
	}
	for ; a != nil; a = a.parent {
		a.readyBelow += change
	}
}

func (a *arm) visit(count int) {
	for ; a != nil; a = a.parent {
		a.visits += count
	}
}

func (m *mcts) next() *Node {
	a := m.top
	if a.readyBelow == 0 {
		return nil
	}
	// Progressive widening: a node gets more children once its visits pass the square of their number.
	for !a.ready || a.readyBelow > 1 && a.visits <= a.width*a.width {
		a = m.mostPromising(a)
	}
	a.setReady(false)
	a.visit(1)
	return a.node
}

func (m *mcts) mostPromising(parent *arm) *arm {
	var best *arm
	var bestBound float64
	for _, child := range parent.children {
		if child.readyBelow == 0 {
			continue
		}
		bound := m.mean(child) + exploration*math.Sqrt(math.Log(float64(parent.visits))/float64(child.visits))
		if best == nil || bound > bestBound {
			best, bestBound = child, bound
		}
	}
	return best
}

func (m *mcts) mean(a *arm) float64 {
	if a.scored == 0 || m.highest <= m.lowest {
		return 0.5
	}
	return (a.total/float64(a.scored) - m.lowest) / (m.highest - m.lowest)
}

func (m *mcts) expanded(parent *Node, candidates int) {
	a := m.arms[parent]
	a.width += candidates
	// next counted one visit, which a dead end keeps.
	a.visit(max(candidates-1, 0))
	if m.Reexpand && candidates > 0 {
		a.setReady(true)
		return
	}
	m.drop(parent)
}

func (m *mcts) wants(child *Node) bool { return m.expandable(child) }

func (m *mcts) observe(child *Node) {
	a := m.arms[child.Parent]
	if m.expandable(child) {
		a = m.adopt(a, hold(child))
	}
	reward := m.reward(child.Score)
	if math.IsNaN(reward) || math.IsInf(reward, 0) {
		return
	}
	m.lowest, m.highest = min(m.lowest, reward), max(m.highest, reward)
	for ; a != nil; a = a.parent {
		a.scored++
		a.total += reward
	}
}

func (m *mcts) abandon() { m.abandonUnder(m.top) }

func (m *mcts) abandonUnder(a *arm) {
	if a.readyBelow == 0 {
		return
	}
	if a.ready {
		a.setReady(false)
		m.drop(a.node)
	}
	for _, child := range a.children {
		m.abandonUnder(child)
	}
}
