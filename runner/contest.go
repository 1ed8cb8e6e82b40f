package runner

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/lfbatch/lfbatch/internal/stats"
	"github.com/lfbatch/lfbatch/runner/internal/search"
	"github.com/lfbatch/lfbatch/runner/internal/step"
	"github.com/lfbatch/lfbatch/runner/journal"
	"github.com/lfbatch/lfbatch/runner/spec"
)

var (
	errRaceLost    = step.Failf(journal.Cancelled, "another child won the race")
	errGoalReached = step.Failf(journal.Cancelled, "the search reached its goal")
	errOutOfTime   = step.Failf(journal.Cancelled, "the search reached max_time")
)

// contest runs a group that selects, through all its levels. Package search makes its decisions.
type contest struct {
	*walk
	// first is the first parent's brood, whose settings hold for the whole contest.
	first  *brood
	roots  []*search.Node
	search *search.Search
	// whole ends with the walk or at max_time. round ends sooner, when the children in flight no longer matter.
	whole, round context.Context
	endWhole     context.CancelFunc
	endRound     context.CancelCauseFunc
	// queued are the expansions whose children wait for a slot, oldest first.
	queued []*search.Node
	// fruitless says that something has been tried since a child was last chosen.
	fruitless bool
	// moves counts the expansions and children that have begun or ended. expiry is the journal's record of max_time.
	moves  int
	expiry *journal.Expiry
	expire func()
}

// entrant is what a search.Node stands for. Its brood is made when it is first expanded.
type entrant struct {
	*branch
	brood *brood
}

func entrantOf(n *search.Node) *entrant { return n.Value.(*entrant) }

// newContest takes over a hold on each brood's parent.
func newContest(w *walk, broods []*brood) *contest {
	c := &contest{walk: w, first: broods[0]}
	for _, b := range broods {
		c.roots = append(c.roots, &search.Node{Value: &entrant{b.parent, b}})
	}
	return c
}

func (c *contest) demand() (*spec.Group, spec.Parallel) { return c.first.demand() }

func (c *contest) depth() int { return c.first.depth() }

// begin starts the search, and with it the clock.
func (c *contest) begin() {
	fan, rule := c.first.fan, c.first.selection
	var stat stats.Stat
	var err error
	if rule.Stat != "" {
		stat, err = stats.Parse(rule.Stat)
	}
	config := search.Config{
		Kind: kindOf(fan), Maximize: rule.Max, Keep: rule.Keep, Stat: stat, Depth: fan.Depth, Planned: fan.Propose == nil,
		Release: c.released, Choose: c.chosen,
	}
	c.whole, c.endWhole = c.ctx, func() {}
	if bounds := fan.Search; bounds != nil {
		config.MaxNodes, config.Goal = bounds.MaxNodes, bounds.Goal
		// With no budget, a proposer that never runs out of ideas would never let the search end.
		config.Reexpand = fan.Propose != nil && (bounds.MaxNodes > 0 || bounds.MaxTime > 0)
		if bounds.MaxTime > 0 {
			c.startClock(bounds.MaxTime)
		}
	}
	c.round, c.endRound = context.WithCancelCause(c.whole)
	c.search = search.New(config, c.roots)
	if err != nil {
		c.fail(journal.Error, err.Error())
		c.search.Stop()
	}
}

func kindOf(fan *spec.Fanout) search.Kind {
	switch {
	case fan.Select.First:
		return search.Race
	case fan.Search == nil:
		return search.Levels
	case fan.Search.Strategy == spec.BestFirst:
		return search.BestFirst
	case fan.Search.Strategy == spec.MCTS:
		return search.MCTS
	}
	return search.Beam
}

func (c *contest) advance() progress {
	if c.search == nil {
		c.begin()
	}
	c.settle()
	// A planned level is laid out at once, so that it is known early how many a percentage keeps.
	eager := c.search.Planned && c.search.Kind != search.BestFirst && c.search.Kind != search.MCTS
	if eager || len(c.queued) == 0 {
		if parent := c.search.Next(); parent != nil {
			c.expand(parent)
			return moved
		}
	}
	if len(c.queued) > 0 {
		c.launchNext()
		return moved
	}
	if !c.search.Idle() {
		return waiting
	}
	c.conclude()
	return finished
}

// settle calls off the children that can no longer matter.
func (c *contest) settle() {
	if c.timeIsUp() {
		c.search.Stop()
	}
	if !c.search.Moot() {
		return
	}
	if c.first.selection.First {
		c.endRound(errRaceLost)
	} else {
		c.endRound(errGoalReached)
	}
	for _, parent := range c.queued {
		entrantOf(parent).brood.skip(c.round, func(index int) {
			c.search.Report(&search.Node{Parent: parent, Index: index, Score: math.NaN()})
		})
	}
	c.queued = nil
}

func (c *contest) expand(parent *search.Node) {
	c.moves++
	if c.round.Err() != nil {
		// The last level's race is over.
		c.round, c.endRound = context.WithCancelCause(c.whole)
	}
	e := entrantOf(parent)
	if e.brood == nil {
		e.brood = c.newBrood(e.branch, c.first.group)
	}
	switch {
	case e.brood == nil:
		c.fruitless = true
		c.search.Expanded(parent, 0, 1)
	case e.brood.fan.Propose == nil:
		c.offered(parent, e.brood.fan.Len())
	default:
		e.brood.propose(c.round, func(count int, err error) {
			c.judge(step.StatusOf(err), true, "")
			c.fruitless = c.fruitless || err != nil
			c.offered(parent, count)
			c.settle()
		})
	}
}

func (c *contest) offered(parent *search.Node, count int) {
	c.moves++
	b := entrantOf(parent).brood
	// The search may release the parent before the brood has taken its hold.
	defer c.release(b.parent.hold())
	c.fruitless = c.fruitless || count > 0
	granted := c.search.Expanded(parent, count, b.fan.Count)
	if granted > 0 && !b.pending() {
		c.queued = append(c.queued, parent)
	}
	b.queue(b.end + granted)
}

func (c *contest) launchNext() {
	c.moves++
	parent := c.queued[0]
	b := entrantOf(parent).brood
	wanted := func(child *branch, metrics journal.Metrics) bool {
		return c.search.Wants(&search.Node{Parent: parent, Index: child.Index, Score: c.score(metrics)})
	}
	b.launch(c.round, wanted, func(child *branch) {
		c.moves++
		c.judge(child.status, true, "")
		node := &search.Node{Parent: parent, Index: child.Index, Score: math.NaN(), Value: &entrant{branch: child}}
		if child.status == journal.OK {
			node.Score = c.score(child.metrics)
		}
		c.search.Report(node)
		c.settle()
	})
	if !b.pending() {
		c.queued = c.queued[1:]
	}
}

// score is NaN if the metric is missing or is not a number.
func (c *contest) score(metrics journal.Metrics) float64 {
	if c.first.selection.First {
		return 0
	}
	if score, ok := metrics[c.first.selection.Metric].Float(); ok {
		return score
	}
	return math.NaN()
}

func (c *contest) released(n *search.Node) {
	// A skipped child has no entrant.
	if e, ok := n.Value.(*entrant); ok {
		c.release(e.branch)
	}
}

func (c *contest) chosen(nodes []*search.Node) {
	c.fruitless = false
	for _, n := range nodes {
		b := entrantOf(n).branch
		c.first.markSelected(b, true)
		// On the way to a search's final choice, the snapshots have been freed.
		if b.saveIfChosen {
			c.save(b.Node, &b.outcome)
		}
	}
}

// conclude lets the final choice go on. Having none is a failure, unless there was nothing to choose from.
func (c *contest) conclude() {
	reason := c.stopReason()
	c.endRound(nil)
	c.endWhole()
	final := c.search.Finish()
	if c.first.fan.Search != nil && len(final) > 0 {
		var path []*search.Node
		for n := final[0]; n.Parent != nil; n = n.Parent {
			path = append(path, n)
		}
		c.chosen(path)
	}
	if c.fruitless {
		for _, n := range final {
			c.released(n)
		}
		if c.ctx.Err() == nil {
			c.judge(journal.Failed, c.first.fan.AllowFailure, c.whyNone())
		}
		return
	}
	if len(final) > 0 {
		c.nominate(c.first.selection, entrantOf(final[0]).branch, final[0].Score, reason)
	}
	// The stack runs the last first.
	slices.SortFunc(final, func(a, b *search.Node) int { return slices.Compare(entrantOf(b).order(), entrantOf(a).order()) })
	for _, n := range final {
		c.descend(entrantOf(n).branch)
	}
}

func (c *contest) stopReason() string {
	switch cause := context.Cause(c.round); {
	case c.first.fan.Search == nil:
		return ""
	case errors.Is(cause, errGoalReached):
		return "goal reached"
	case c.ctx.Err() != nil:
		return "cut short"
	case cause != nil:
		return "max_time reached"
	case c.search.Exhausted():
		return "max_nodes reached"
	}
	return "nothing left to expand"
}

func (c *contest) whyNone() string {
	need := "ok"
	if rule := c.first.selection; !rule.First {
		need = fmt.Sprintf("ok with a number in the metric %q", rule.Metric)
	}
	where := " under " + c.first.parent.Path
	if len(c.roots) > 1 {
		where = ""
	}
	return fmt.Sprintf("group %s%s chose no child: none was %s", c.first.group.Name, where, need)
}
