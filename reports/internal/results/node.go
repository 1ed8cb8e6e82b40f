package results

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lfbatch/lfbatch/reports/internal/display"
	"github.com/lfbatch/lfbatch/runner/journal"
)

// ErrNoNode marks a name that does not pick out one node of a run.
var ErrNoNode = errors.New("no such node")

// Node is what the journal says of one node.
type Node struct {
	Path, Group  string
	Parent, Root *Node
	Children     []*Node
	// Row is its place in Run.Nodes.
	Row, Depth, Trial int
	Seed              uint32
	// Params holds each name once.
	Params    []journal.Param
	StartedAt time.Time
	// End lacks its Stdout: see Run.Stdout. A node that never ended is cancelled.
	End       journal.End
	Selection *journal.Selection
	// Snapshot is the node's own, if it took one and that succeeded.
	Snapshot    *journal.Snapshot
	Checkpoints []*journal.Snapshot
	// Proposals lack their Lines.
	Proposals []*journal.Proposal
	Saved     []*journal.Saved
	// Best and BestReason are set on a root: its tree's final choice.
	Best       *Node
	BestReason string
	// Winning says that it is the final choice or one of its ancestors.
	Winning bool

	groupIndex, index int
	end               *journal.Position
	steps, samples    []journal.Position
}

func (n *Node) restart(start *journal.Start) {
	n.Path, n.Group, n.Trial, n.Seed, n.StartedAt = start.Node, start.Group, start.Trial, start.Seed, start.At
	n.groupIndex, n.index = start.GroupIndex, start.Index
	n.End = journal.End{Status: journal.Cancelled, Error: "the journal stops before this node's end"}
	n.Params, n.end, n.steps, n.samples, n.Checkpoints, n.Snapshot = nil, nil, nil, nil, nil, nil
	n.Saved, n.Selection = nil, nil
	for _, param := range start.Params {
		n.Params = slices.DeleteFunc(n.Params, func(p journal.Param) bool { return p.Name == param.Name })
		n.Params = append(n.Params, param)
	}
}

func (n *Node) addSnapshot(snapshot *journal.Snapshot) {
	switch {
	case snapshot.Checkpoint != "":
		n.Checkpoints = append(n.Checkpoints, snapshot)
	case snapshot.Error == "":
		n.Snapshot = snapshot
	}
}

func (n *Node) addProposal(proposal *journal.Proposal) {
	replaced := func(p *journal.Proposal) bool { return p.Group == proposal.Group && p.Round == proposal.Round }
	n.Proposals = append(slices.DeleteFunc(n.Proposals, replaced), proposal)
}

// Name is the last part of the node's path.
func (n *Node) Name() string { return n.Path[strings.LastIndexByte(n.Path, '/')+1:] }

// Failed says that the node ran, and went wrong.
func (n *Node) Failed() bool {
	return n.End.Status != journal.OK && n.End.Status != journal.Skipped && n.End.Status != journal.Cancelled
}

// Tolerated says that a failure of this node is not by itself a failure of the run.
func (n *Node) Tolerated() bool {
	return n.End.Status != journal.Error && (n.End.Allowed || n.Selection != nil)
}

// OwnParams returns the parameters that the node did not inherit.
func (n *Node) OwnParams() []journal.Param {
	return slices.DeleteFunc(slices.Clone(n.Params), func(p journal.Param) bool { return p.Inherited })
}

// Score returns "metric=value" for the metric that select ranked the node by, or "".
func (n *Node) Score() string {
	if n.Selection == nil {
		return ""
	}
	value, ok := n.End.Metrics[n.Selection.Metric]
	if !ok {
		return ""
	}
	return n.Selection.Metric + "=" + display.Value(value)
}

// Combination names the node's parameters, the same whatever order the job lists them in.
func (n *Node) Combination() string {
	sorted := slices.SortedFunc(slices.Values(n.Params), func(a, b journal.Param) int { return strings.Compare(a.Name, b.Name) })
	return display.Params(sorted)
}

// Find returns the node that a user named: a path, "best", or "ROOT/best" for the final choice of one tree.
func (r *Run) Find(name string) (*Node, error) {
	name = strings.TrimSuffix(name, "/")
	if node := r.byPath[name]; node != nil {
		return node, nil
	}
	if name == "best" {
		return r.onlyBest(r.Roots)
	}
	if tree, ok := strings.CutSuffix(name, "/best"); ok && r.byPath[tree] != nil && r.byPath[tree].Parent == nil {
		return r.onlyBest([]*Node{r.byPath[tree]})
	}
	for _, node := range r.Nodes {
		if strings.HasSuffix(node.Path, "/"+name) {
			return nil, fmt.Errorf("%s: %w: %q; did you mean %q?", r.Dir, ErrNoNode, name, node.Path)
		}
	}
	return nil, fmt.Errorf("%s: %w: %q; `lfbatch tree` lists them", r.Dir, ErrNoNode, name)
}

func (r *Run) onlyBest(roots []*Node) (*Node, error) {
	roots = slices.DeleteFunc(slices.Clone(roots), func(root *Node) bool { return root.Best == nil })
	switch len(roots) {
	case 0:
		return nil, fmt.Errorf("%s: %w: there is no best, since no `select` chose one; name a node by its path", r.Dir, ErrNoNode)
	case 1:
		return roots[0].Best, nil
	}
	return nil, fmt.Errorf("%s: %w: each of %d trees has its own best; name one, as in %q", r.Dir, ErrNoNode, len(roots), roots[0].Path+"/best")
}
