package step

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/lfbatch/lfbatch/runner/internal/engine"
	"github.com/lfbatch/lfbatch/runner/journal"
	"github.com/lfbatch/lfbatch/runner/spec"
)

// task is a step in its place. Steps other than blocks are numbered in order, and a task covers first up to end.
type task struct {
	*spec.Step
	first, end int
	inner      []*task
	attempts   int
}

// position is how far the steps have come.
type position struct {
	// next is the number of the first step that has not finished.
	next int
	// process is its command, if one is running in the container.
	process engine.Process
	// wake is when it ends, if it is a sleep.
	wake time.Time
}

func (s *Session) plan(steps []spec.Step, first int) (tasks []*task, end int) {
	for i := range steps {
		t := &task{Step: &steps[i], first: first, end: first + 1}
		switch t.Verb {
		case spec.Block:
			t.inner, t.end = s.plan(t.Steps, first)
		case spec.Expect:
			s.expected = append(s.expected, t.Pattern)
			if t.FailOn != nil {
				s.expected = append(s.expected, t.FailOn)
			}
		default:
		}
		tasks, first = append(tasks, t), t.end
	}
	return tasks, first
}

func (s *Session) runAll(ctx context.Context, tasks []*task) error {
	for _, t := range tasks {
		// A retry from a checkpoint passes over the steps that came before it.
		if t.end <= s.next {
			continue
		}
		err := s.runTask(ctx, t)
		s.writeRows()
		if err != nil {
			return err
		}
		s.position = position{next: t.end}
	}
	return nil
}

// runTask runs a step with its retries and its on_failure.
func (s *Session) runTask(ctx context.Context, t *task) error {
	var before *point
	if t.Retries > 0 || t.OnFailure == spec.Rollback {
		var err error
		if before, err = s.guard(ctx, t); err != nil {
			return fmt.Errorf("%s: snapshot the state to go back to: %w", s.describe(t), err)
		}
		defer s.unguard(t)
	}
	err := s.attempt(ctx, t)
	for retries := 0; retries < t.Retries && recoverable(ctx, err); retries++ {
		if err := s.rewind(ctx, before); err != nil {
			return fmt.Errorf("%s: go back for a retry: %w", s.describe(t), err)
		}
		err = s.attempt(ctx, t)
	}
	switch {
	case !recoverable(ctx, err):
	case t.OnFailure == spec.Continue && StatusOf(err) != journal.OOM:
		return nil
	case t.OnFailure == spec.Rollback:
		if err := s.rollBack(ctx, before); err != nil {
			return fmt.Errorf("%s: roll back: %w", s.describe(t), err)
		}
		return nil
	}
	return err
}

// recoverable says that err is the workload's failure, and that whatever encloses the step still has time.
func recoverable(ctx context.Context, err error) bool {
	status := StatusOf(err)
	return ctx.Err() == nil && (status == journal.Failed || status == journal.Timeout || status == journal.OOM)
}

func (s *Session) attempt(ctx context.Context, t *task) error {
	if t.Timeout > 0 {
		whose := "its"
		if t.Verb == spec.Block {
			whose = "its block's"
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, t.Timeout, Failf(journal.Timeout, "reached %s timeout of %v", whose, t.Timeout))
		defer cancel()
	}
	if t.Verb == spec.Block {
		return s.runAll(ctx, t.inner)
	}
	t.attempts++
	row := &journal.Step{
		Node: s.Node.Path, Index: s.FirstStep + t.first, Name: t.Name, Phase: s.Phase, Verb: string(t.Verb),
		Attempt: t.attempts, Command: journal.Text(t.Text), At: time.Now(), Checkpoint: s.unclaimed,
	}
	s.unclaimed = ""
	err := ended(ctx)
	if err == nil {
		err = Explain(ctx, s.perform(ctx, t, row))
	}
	row.Duration, row.Status = time.Since(row.At), StatusOf(err)
	s.conclude(t, row)
	s.position = position{next: t.first}
	if err != nil {
		return fmt.Errorf("%s: %w", s.describe(t), err)
	}
	return nil
}

// conclude completes a step's row and takes its metrics, even from a step that failed.
func (s *Session) conclude(t *task, row *journal.Step) {
	s.rows = append(s.rows, row)
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.heard.command
	s.heard.command, s.output = nil, p
	if p == nil {
		return
	}
	for stream := range p.lines {
		p.lines[stream].finish(s.commandLine(p, stream))
	}
	out, outCut := p.tails[stdout].last(s.shown())
	errOut, errCut := p.tails[stderr].last(s.shown())
	row.Stdout, row.Stderr, row.Truncated = journal.Text(out), journal.Text(errOut), outCut || errCut
	if p.capture == nil {
		return
	}
	metrics := p.captured()
	if metrics == nil {
		s.Logs.Notef("%s printed nothing that its capture matches", s.describe(t))
	}
	merge(s.heard.metrics, metrics)
}

// writeRows journals the rows that no rollback can change any more.
func (s *Session) writeRows() {
	for ; len(s.guards) == 0 && s.written < len(s.rows); s.written++ {
		s.Write(s.rows[s.written])
	}
}

func (s *Session) describe(t *task) string {
	what := t.Name
	if what == "" && t.Verb != spec.Block {
		what = string(t.Verb) + ": " + brief(t.Text)
	}
	what = cmp.Or(what, "a block")
	switch s.Phase {
	case PhasePropose:
		return fmt.Sprintf("the proposer (%s)", what)
	case PhaseJudge:
		return fmt.Sprintf("judge step %d (%s)", t.first, what)
	}
	return fmt.Sprintf("step %d (%s)", t.first, what)
}
