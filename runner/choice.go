package runner

import (
	"cmp"
	"slices"

	"github.com/lfbatch/lfbatch/runner/journal"
	"github.com/lfbatch/lfbatch/runner/spec"
)

// choice is a tree's final choice so far.
type choice struct {
	node *branch
	// cost is the score, turned so that less is better.
	cost float64
}

// nominate offers a contest's winner as the tree's final choice. That is made by the last group in the job to choose
// any, and among its winners under different parents by their scores.
func (w *walk) nominate(rule *spec.Select, node *branch, score float64, reason string) {
	offer := choice{node, score}
	if rule.Max {
		offer.cost = -score
	}
	if held := w.best; held.node == nil || cmp.Or(
		cmp.Compare(slices.Index(w.groups, held.node.Group), slices.Index(w.groups, node.Group)),
		cmp.Compare(offer.cost, held.cost),
		slices.Compare(node.order(), held.node.order()),
	) < 0 {
		w.best = offer
		w.write(&journal.Best{Node: node.Path, Reason: reason})
	}
}
