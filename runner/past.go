package runner

import (
	"slices"
	"strings"

	"github.com/lfbatch/lfbatch/runner/internal/step"
	"github.com/lfbatch/lfbatch/runner/journal"
)

// past is what a run's journal held when it was resumed. It never changes, and a new run's is empty.
type past struct {
	reader    *journal.Reader
	nodes     map[string]*pastNode
	proposals map[expansion]pastProposal
	// expired holds the searches that reached max_time.
	expired map[expansion]*journal.Expiry
	finish  *journal.Finish
	records int
}

// expansion is a group under a node, and for a proposal its round.
type expansion struct {
	node, group string
	round       int
}

type pastProposal struct {
	*journal.Proposal
	number int
}

type pastNode struct {
	// end is nil unless the node came to a result that stands.
	end   *journal.End
	steps []journal.Position
	// ended and reported number the records of its end and of its contest's hearing of that, from 1.
	ended, reported int
	saved           bool
}

func readPast(reader *journal.Reader) (past, error) {
	p := past{reader: reader, nodes: map[string]*pastNode{}, proposals: map[expansion]pastProposal{}, expired: map[expansion]*journal.Expiry{}}
	err := reader.Each(func(record journal.Record, at journal.Position) error {
		p.records++
		p.apply(record, at)
		return nil
	})
	return p, err
}

func (p *past) apply(record journal.Record, at journal.Position) {
	switch r := record.(type) {
	case *journal.Start:
		p.nodes[r.Node], p.finish = &pastNode{}, nil
	case *journal.Step:
		if n := p.nodes[r.Node]; n != nil && r.Phase != step.PhasePropose {
			n.steps = append(n.steps, at)
		}
	case *journal.End:
		if n := p.nodes[r.Node]; n != nil && stands(r) {
			r.Stdout = ""
			n.end, n.ended = r, p.records
		}
	case *journal.Selection:
		if n := p.nodes[r.Node]; n != nil && n.reported == 0 {
			n.reported = p.records
		}
	case *journal.Saved:
		if n := p.nodes[r.Node]; n != nil && r.Checkpoint == "" {
			n.saved = true
		}
	case *journal.Proposal:
		if r.Status != journal.Error {
			p.proposals[expansion{r.Node, r.Group, r.Round}] = pastProposal{r, p.records}
		}
	case *journal.Expiry:
		p.expired[expansion{node: r.Node, group: r.Group}] = r
	case *journal.Finish:
		p.finish = r
	}
}

// stands says that an end is the workload's doing or a contest's, and not that of an interrupt or a fault.
func stands(end *journal.End) bool {
	switch end.Status {
	case journal.OK, journal.Failed, journal.Timeout, journal.OOM:
		return true
	case journal.Cancelled:
		return slices.ContainsFunc([]error{errRaceLost, errGoalReached, errOutOfTime}, func(decision error) bool {
			return strings.HasSuffix(string(end.Error), decision.Error())
		})
	default:
		return false
	}
}

// finished returns nil for a node that has still to run.
func (p *past) finished(path string) *pastNode {
	if n := p.nodes[path]; n != nil && n.end != nil {
		return n
	}
	return nil
}

func (p *past) rows(n *pastNode) ([]*journal.Step, error) {
	var rows []*journal.Step
	for _, at := range n.steps {
		record, err := p.reader.At(at)
		if err != nil {
			return nil, err
		}
		if row, ok := record.(*journal.Step); ok {
			rows = append(rows, row)
		}
	}
	return rows, nil
}
