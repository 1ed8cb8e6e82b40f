package step

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lfbatch/lfbatch/runner/internal/engine"
	"github.com/lfbatch/lfbatch/runner/journal"
	"github.com/lfbatch/lfbatch/runner/spec"
	"github.com/lfbatch/lfbatch/sandbox"
)

const (
	// An until step waits twice as long after each failure, between these bounds.
	shortestPoll, longestPoll = 10 * time.Millisecond, 250 * time.Millisecond
	// killGrace bounds the wait for a killed command's last output.
	killGrace = 5 * time.Second
)

var errNoMain = Failf(journal.Failed, "there is no main process; set base.command")

func (s *Session) perform(ctx context.Context, t *task, row *journal.Step) error {
	switch t.Verb {
	case spec.Run:
		return s.execute(ctx, t, row, t.Argv, t.Env)
	case spec.Shell:
		return s.runShell(ctx, t, row)
	case spec.Host:
		return s.runHost(ctx, t, row)
	case spec.Until:
		return s.until(ctx, t, row)
	case spec.Send:
		return s.send(ctx, t)
	case spec.Expect:
		return s.expect(ctx, t)
	case spec.Wait:
		return s.waitForExit(ctx, row)
	case spec.Sleep:
		if s.wake.IsZero() {
			s.wake = time.Now().Add(t.Duration)
		}
		return s.sleep(ctx, time.Until(s.wake))
	case spec.Checkpoint:
		return s.namedCheckpoint(ctx, t, row)
	default:
		return fmt.Errorf("unknown verb %q", t.Verb)
	}
}

// listen starts afresh on the output of a step.
func (s *Session) listen(t *task) *printed {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heard.command = newPrinted(t.Capture, s.Phase == PhasePropose)
	return s.heard.command
}

// execute runs a command in the container, or waits for the one that was running in the checkpoint it came from.
func (s *Session) execute(ctx context.Context, t *task, row *journal.Step, argv, env []string) error {
	if s.process == nil {
		process, err := s.container.Spawn(ctx, sandbox.Command{
			Argv: argv, Env: slices.Concat(env, s.nodeEnv()), Workdir: t.Workdir, User: t.User, Stdin: t.Stdin,
			Streams: s.commandStreams(s.listen(t)),
		})
		if err != nil {
			return s.blame(err)
		}
		s.process = process
	}
	process := s.process
	err := s.await(ctx, process.Done(), nil)
	s.process = nil
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), killGrace)
	defer cancel()
	if err != nil {
		// Neither can fail unless the container is gone, which ends the command as well.
		_ = process.Kill()
		_, _ = process.Wait(grace)
		return err
	}
	code, err := process.Wait(grace)
	if err != nil {
		return s.blame(err)
	}
	row.ExitCode = &code
	return s.blame(exitFailure(code))
}

// blame prefers the death of the container to the error that it caused.
func (s *Session) blame(err error) error {
	if err != nil && !s.Alive() {
		return s.death()
	}
	return err
}

func (s *Session) until(ctx context.Context, t *task, row *journal.Step) error {
	for pause := shortestPoll; ; pause = min(2*pause, longestPoll) {
		err := s.execute(ctx, t, row, t.Argv, t.Env)
		if StatusOf(err) != journal.Failed || !s.Alive() {
			return err
		}
		if err := s.sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func (s *Session) sleep(ctx context.Context, duration time.Duration) error {
	timer, cancel := context.WithTimeout(context.Background(), duration)
	defer cancel()
	return s.await(ctx, timer.Done(), nil)
}

func (s *Session) send(ctx context.Context, t *task) error {
	main := s.container.Main()
	if main == nil {
		return errNoMain
	}
	if !isDone(main.Done()) {
		err := s.container.Send(ctx, []byte(t.Text+"\n"))
		if err == nil || !isDone(main.Done()) {
			return s.blame(err)
		}
	}
	return s.mainEnded(ctx, main)
}

func (s *Session) waitForExit(ctx context.Context, row *journal.Step) error {
	main := s.container.Main()
	if main == nil {
		return errNoMain
	}
	if err := s.await(ctx, main.Done(), nil); err != nil {
		return err
	}
	code, err := s.mainExit(ctx, main)
	if err != nil {
		return err
	}
	row.ExitCode = &code
	return s.blame(exitFailure(code))
}

// mainExit returns the exit code of a main process that has ended, once all its output has been read.
func (s *Session) mainExit(ctx context.Context, main engine.Process) (int, error) {
	code, err := main.Wait(ctx)
	if err != nil {
		return 0, s.blame(err)
	}
	s.finishMain()
	return code, nil
}

func (s *Session) mainEnded(ctx context.Context, main engine.Process) error {
	code, err := s.mainExit(ctx, main)
	if err != nil {
		return err
	}
	return s.blame(Failf(journal.Failed, "the main process has ended with exit code %d", code))
}

func (s *Session) expect(ctx context.Context, t *task) error {
	main := s.container.Main()
	if main == nil {
		return errNoMain
	}
	read := s.listen(t)
	for {
		var gone error
		if isDone(main.Done()) {
			gone = s.mainEnded(ctx, main)
		}
		if found, err := s.readLines(t, read); found || err != nil {
			return err
		}
		if gone != nil {
			return gone
		}
		if err := s.await(ctx, s.arrived, main.Done()); err != nil {
			return s.withUnfinishedLine(err)
		}
	}
}

// readLines consumes unread lines up to the first that decides an expect step.
func (s *Session) readLines(t *task, read *printed) (found bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := &s.heard
	for len(h.unread) > 0 {
		text := h.unread[0]
		h.unread, h.unreadBytes = h.unread[1:], h.unreadBytes-len(text)-lineCost
		ended := []byte(text + "\n")
		line := ended[:len(text)]
		read.tails[stdout].write(ended)
		read.match(stdout, line)
		if t.FailOn != nil && t.FailOn.Match(line) {
			return false, Failf(journal.Failed, "a line matches fail_on: %s", brief(text))
		}
		if metrics := groupMetrics(t.Pattern, line); metrics != nil {
			merge(h.metrics, metrics)
			return true, nil
		}
	}
	if h.overflowed {
		return false, Failf(journal.Failed, "the main process printed over %d MiB of lines for later expect steps; expect them sooner", unreadMost>>20)
	}
	return false, nil
}

// withUnfinishedLine points out the usual reason for an expect step that waits in vain: a prompt with no newline.
func (s *Session) withUnfinishedLine(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var failure *Failure
	if !errors.As(err, &failure) || failure.Status != journal.Timeout {
		return err
	}
	for _, stream := range s.heard.main {
		if len(stream.partial) > 0 {
			return fmt.Errorf("%w; expect reads whole lines, and %q has no newline", err, brief(string(stream.partial)))
		}
	}
	return err
}
