package runner

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/lfbatch/lfbatch/runner/journal"
	"github.com/lfbatch/lfbatch/runner/spec"
)

// nominate offers a contest's winner as the tree's final choice.
func (w *walk) nominate(rule *spec.Select, node *branch, score float64, reason string) {
	if rule.Max {
		score = -score
	}
	offer := journal.Standing{Group: slices.Index(w.groups, node.Group), Cost: strconv.FormatFloat(score, 'g', -1, 64), Order: node.order()}
	if w.best == nil || outranks(offer, w.best.Standing) {
		w.best = &journal.Best{Node: node.Path, Reason: reason, Standing: offer}
		w.write(w.best)
	}
}

// outranks says that a is the better final choice. That is made by the last group in the job to choose any, and among
// its winners under different parents by their scores.
func outranks(a, b journal.Standing) bool {
	cost := func(s journal.Standing) float64 {
		number, _ := strconv.ParseFloat(s.Cost, 64) // nominate wrote it
		return number
	}
	return cmp.Or(cmp.Compare(b.Group, a.Group), cmp.Compare(cost(a), cost(b)), slices.Compare(a.Order, b.Order)) < 0
}
