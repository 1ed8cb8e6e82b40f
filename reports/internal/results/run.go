// Package results reads a journal into a tree of nodes, and presents it as three tables.
//
// Only a small record of each node stays in memory. Output, steps and samples stay in the journal and are read
// again by position, so memory does not grow with what the workload printed.
package results

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lfbatch/lfbatch/runner/journal"
)

// Run is a run's nodes. It is safe for concurrent use.
type Run struct {
	Dir  string
	Meta journal.Meta
	// Finish is nil if the run was cut off or is still going.
	Finish *journal.Finish
	Roots  []*Node
	// Nodes is in plan order, each parent before its children.
	Nodes []*Node

	reader                         *journal.Reader
	byPath                         map[string]*Node
	params, metrics, sampleMetrics kinds
}

// Open reads the run in dir.
func Open(dir string) (*Run, error) {
	reader, err := journal.Open(dir)
	if err != nil {
		return nil, err
	}
	run := &Run{Dir: dir, Meta: reader.Meta, reader: reader, byPath: map[string]*Node{}}
	if err := reader.Each(run.apply); err != nil {
		_ = reader.Close() // it was only read
		return nil, err
	}
	run.arrange(run.Roots)
	for _, root := range run.Roots {
		for node := root.Best; node != nil; node = node.Parent {
			node.Winning = true
		}
	}
	return run, nil
}

// Close releases the journal.
func (r *Run) Close() {
	_ = r.reader.Close() // it was only read
}

func (r *Run) apply(record journal.Record, at journal.Position) error {
	switch record := record.(type) {
	case *journal.Start:
		return r.start(record)
	case *journal.Finish:
		r.Finish = record
	case *journal.Step:
		return r.update(record.Node, func(n *Node) { n.steps = append(n.steps, at) })
	case *journal.Sample:
		r.sampleMetrics.seeAll(record.Metrics)
		return r.update(record.Node, func(n *Node) { n.samples = append(n.samples, at) })
	case *journal.End:
		record.Stdout = ""
		return r.update(record.Node, func(n *Node) { n.End, n.end = *record, &at })
	case *journal.Snapshot:
		return r.update(record.Node, func(n *Node) { n.addSnapshot(record) })
	case *journal.Selection:
		return r.update(record.Node, func(n *Node) { n.Selection = record })
	case *journal.Proposal:
		record.Lines = nil
		return r.update(record.Node, func(n *Node) { n.addProposal(record) })
	case *journal.Best:
		return r.update(record.Node, func(n *Node) { n.Root.Best, n.Root.BestReason = n, record.Reason })
	case *journal.Saved:
		return r.update(record.Node, func(n *Node) { n.Saved = append(n.Saved, record) })
	}
	return nil
}

func (r *Run) update(path string, change func(*Node)) error {
	node := r.byPath[path]
	if node == nil {
		return fmt.Errorf("%w: node %q has not been started", journal.ErrDamaged, path)
	}
	change(node)
	return nil
}

func (r *Run) start(record *journal.Start) error {
	r.Finish = nil // a resumed run is unfinished again
	node, restarted := r.byPath[record.Node]
	if !restarted {
		node = &Node{}
		if err := r.attach(node, record.Parent); err != nil {
			return err
		}
		r.byPath[record.Node] = node
	}
	node.restart(record)
	return nil
}

func (r *Run) attach(node *Node, parent string) error {
	if parent == "" {
		node.Root = node
		r.Roots = append(r.Roots, node)
		return nil
	}
	return r.update(parent, func(p *Node) {
		node.Parent, node.Root, node.Depth = p, p.Root, p.Depth+1
		p.Children = append(p.Children, node)
	})
}

// arrange puts nodes in plan order, whatever order they ran in.
func (r *Run) arrange(siblings []*Node) {
	slices.SortStableFunc(siblings, func(a, b *Node) int {
		return cmp.Or(cmp.Compare(a.groupIndex, b.groupIndex), cmp.Compare(a.Group, b.Group), cmp.Compare(a.index, b.index))
	})
	for _, node := range siblings {
		node.Row = len(r.Nodes)
		r.Nodes = append(r.Nodes, node)
		for _, param := range node.Params {
			r.params.see(param.Name, param.Value)
		}
		r.metrics.seeAll(node.End.Metrics)
		r.arrange(node.Children)
	}
}

func reread[R journal.Record](r *Run, at journal.Position) (R, error) {
	record, err := r.reader.At(at)
	typed, ok := record.(R)
	if err == nil && !ok {
		err = fmt.Errorf("%s: %w: the journal changed while it was read", r.Dir, journal.ErrDamaged)
	}
	return typed, err
}

// Stdout returns the end of what the main process printed in a node.
func (r *Run) Stdout(node *Node) (string, error) {
	if node.end == nil {
		return "", nil
	}
	end, err := reread[*journal.End](r, *node.end)
	if err != nil {
		return "", err
	}
	return string(end.Stdout), nil
}

// Step is an attempt at a step, with the checkpoint that it took.
type Step struct {
	*journal.Step
	Snapshot *journal.Snapshot
	// Stray marks a checkpoint that no step accounts for.
	Stray bool
}

// Steps returns a node's steps in the order in which they ended, then its stray checkpoints.
func (r *Run) Steps(node *Node) ([]Step, error) {
	steps := make([]Step, 0, len(node.steps))
	unclaimed := slices.Clone(node.Checkpoints)
	for _, at := range node.steps {
		record, err := reread[*journal.Step](r, at)
		if err != nil {
			return nil, err
		}
		step := Step{Step: record}
		if i := slices.IndexFunc(unclaimed, func(s *journal.Snapshot) bool { return s.Checkpoint == record.Checkpoint }); i >= 0 {
			step.Snapshot = unclaimed[i]
			unclaimed = slices.Delete(unclaimed, i, i+1)
		}
		steps = append(steps, step)
	}
	for _, snapshot := range unclaimed {
		record := &journal.Step{Node: node.Path, Phase: "steps", Verb: "checkpoint", Checkpoint: snapshot.Checkpoint, Status: journal.OK}
		if snapshot.Error != "" {
			record.Status, record.Stderr = journal.Failed, snapshot.Error
		}
		steps = append(steps, Step{Step: record, Snapshot: snapshot, Stray: true})
	}
	return steps, nil
}
