package runner

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/lfbatch/lfbatch/runner/internal/engine"
	"github.com/lfbatch/lfbatch/runner/internal/step"
	"github.com/lfbatch/lfbatch/runner/journal"
	"github.com/lfbatch/lfbatch/runner/spec"
)

// propose runs the group's proposer in a slot. Then done gets the number of new children, or why there are none.
// The caller holds the parent until then.
func (b *brood) propose(ctx context.Context, done func(count int, err error)) {
	slot, snapshot, number := b.slots.take(b.demand()), b.parent.snapshot, b.parent.proposals
	b.parent.proposals++
	was, recorded := b.past.proposals[expansion{b.parent.Path, b.group.Name, b.rounds}]
	deliver := func(printed []byte, err error) {
		b.slots.give(slot, 0)
		record := &journal.Proposal{Node: b.parent.Path, Group: b.group.Name, Round: b.rounds}
		b.rounds++
		known := len(b.proposed)
		if err == nil {
			record.Lines, err = b.accept(printed)
		}
		if err != nil {
			record.Status, record.Error = step.StatusOf(err), journal.Text(err.Error())
		}
		if !recorded && record.Status != journal.Cancelled {
			b.write(record)
		}
		done(len(b.proposed)-known, err)
	}
	if recorded {
		b.remember(was.number, func() { deliver(was.output()) })
		return
	}
	proposer := *b.fan.Propose
	proposer.Name = cmp.Or(proposer.Name, b.group.Name)
	var err error
	proposer.Stdin, err = b.proposerInput()
	b.ready = append(b.ready, func() {
		var printed []byte
		if err == nil {
			printed, err = b.runProposer(ctx, slot, snapshot, proposer, number)
		}
		b.events <- func() { deliver(printed, err) }
	})
}

// output is what the proposer gave at the time.
func (p pastProposal) output() (printed []byte, err error) {
	if p.Error != "" {
		return nil, step.Failf(p.Status, "%s", p.Error)
	}
	for _, line := range p.Lines {
		printed = append(append(printed, line...), '\n')
	}
	return printed, nil
}

func (b *brood) runProposer(ctx context.Context, slot *slot, snapshot engine.Snapshot, proposer spec.Step, number int) ([]byte, error) {
	state, err := b.parent.state, error(nil)
	if proposer.Verb != spec.Host {
		if state, err = wake(ctx, snapshot, state); err != nil {
			return nil, err
		}
	}
	logs := step.OpenLogs(b.journal, b.parent.Path, b.fan.Limits.Output)
	session := step.New(step.Config{
		Node: b.parent.Node, Phase: step.PhasePropose, Steps: []spec.Step{proposer}, FirstStep: number,
		Started: time.Now(), HostDir: b.job.Dir, Limits: b.fan.Limits, Logs: logs, Write: b.write,
	}, state)
	slot.session.Store(session)
	if proposer.Verb != spec.Host {
		err = session.Launch(ctx, snapshot)
	}
	if err == nil {
		err = session.Run(ctx, b.fan.Limits.Timeout)
	}
	if err = cmp.Or(session.Close(), logs.Close(), withStderr(err, session)); err != nil {
		return nil, err
	}
	return session.LastOutput()
}

// withStderr adds a failed step's last words, for work that has no row of its own in `nodes`.
func withStderr(err error, session *step.Session) error {
	if rows := session.Rows(); step.StatusOf(err) == journal.Failed && len(rows) > 0 {
		if line := lastLine(rows[len(rows)-1].Stderr); line != "" {
			return fmt.Errorf("%w: %s", err, line)
		}
	}
	return err
}

func lastLine(text journal.Text) string {
	trimmed := bytes.TrimSpace([]byte(text))
	return string(trimmed[bytes.LastIndexByte(trimmed, '\n')+1:])
}

// accept makes children of the lines that no earlier round proposed, and returns those lines. So a proposer that
// pays no heed to what was tried comes to a dead end, and does not spend the budget on repeats.
func (b *brood) accept(printed []byte) (accepted []journal.Text, err error) {
	// The whole output is checked first, so that a mistake is reported with its true line number.
	if _, err := b.fan.Proposed(printed, len(b.proposed)); err != nil {
		return nil, step.Failf(journal.Failed, "%v", err)
	}
	var fresh []byte
	var keys []string
	for line := range bytes.Lines(printed) {
		line = bytes.TrimSpace(line)
		if key := canonical(line); len(line) > 0 && !b.seen[key] {
			fresh, keys = append(append(fresh, line...), '\n'), append(keys, key)
			accepted = append(accepted, journal.Text(line))
		}
	}
	nodes, err := b.fan.Proposed(fresh, len(b.proposed))
	if err != nil {
		return nil, step.Failf(journal.Failed, "%v", err)
	}
	if b.seen == nil {
		b.seen = map[string]bool{}
	}
	for _, key := range keys {
		b.seen[key] = true
	}
	for _, node := range nodes {
		b.proposed = append(b.proposed, b.parent.child(node))
	}
	return accepted, nil
}

// canonical spells a JSON object without regard to spacing and the order of its keys.
func canonical(line []byte) string {
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.UseNumber()
	var object any
	if decoder.Decode(&object) == nil {
		if spelled, err := json.Marshal(object); err == nil {
			return string(spelled)
		}
	}
	return string(line)
}

// proposerInput is a proposer's standard input: the path to its parent, and the children that it has proposed there.
func (b *brood) proposerInput() ([]byte, error) {
	input := struct {
		Path  []nodeView `json:"path"`
		Tried []nodeView `json:"tried"`
	}{Tried: []nodeView{}}
	for node := b.parent; node != nil; node = node.parent {
		input.Path = append(input.Path, viewOf(node))
	}
	slices.Reverse(input.Path)
	for _, child := range b.proposed {
		input.Tried = append(input.Tried, viewOf(child))
	}
	data, err := json.Marshal(input)
	if err != nil {
		return nil, fmt.Errorf("encode the proposer's input: %w", err)
	}
	return append(data, '\n'), nil
}

// nodeView is what a proposer sees of a node. It has no times, so that equal runs give equal input.
type nodeView struct {
	Node    string          `json:"node"`
	Status  journal.Status  `json:"status"`
	Params  json.RawMessage `json:"params"`
	Metrics map[string]any  `json:"metrics"`
	Steps   []stepView      `json:"steps"`
}

type stepView struct {
	Phase     string         `json:"phase"`
	Name      string         `json:"name"`
	Verb      string         `json:"verb"`
	Command   string         `json:"command"`
	Status    journal.Status `json:"status"`
	ExitCode  *int           `json:"exit_code"`
	Stdout    string         `json:"stdout"`
	Stderr    string         `json:"stderr"`
	Truncated bool           `json:"truncated"`
}

func viewOf(b *branch) nodeView {
	view := nodeView{
		Node: b.Path, Status: cmp.Or(b.status, "running"), Params: b.ParamsJSON(), Metrics: map[string]any{}, Steps: []stepView{},
	}
	for name, value := range b.metrics {
		switch number, ok := value.Float(); {
		case !ok:
			view.Metrics[name] = value.Text
		case math.IsNaN(number) || math.IsInf(number, 0):
			view.Metrics[name] = nil
		default:
			view.Metrics[name] = number
		}
	}
	for _, row := range b.rows {
		view.Steps = append(view.Steps, stepView{
			Phase: row.Phase, Name: row.Name, Verb: row.Verb, Command: string(row.Command), Status: row.Status,
			ExitCode: row.ExitCode, Stdout: string(row.Stdout), Stderr: string(row.Stderr), Truncated: row.Truncated,
		})
	}
	return view
}
