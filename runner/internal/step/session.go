// Package step runs a list of steps in one container: the verbs, their output and metrics, checkpoints and rollback.
//
// A Session is used by one goroutine. Periodic work (checkpoints, samples) happens on that goroutine while a step
// waits, so a checkpoint always knows exactly how far the steps have come. Only output arrives from elsewhere.
package step

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"sync"
	"time"

	"github.com/lfbatch/lfbatch/runner/internal/engine"
	"github.com/lfbatch/lfbatch/runner/journal"
	"github.com/lfbatch/lfbatch/runner/spec"
	"github.com/lfbatch/lfbatch/sandbox"
)

// The phases of a node.
const (
	PhaseSteps   = "steps"
	PhaseJudge   = "judge"
	PhasePropose = "propose"
)

// Config describes a session.
type Config struct {
	Node  *spec.Node
	Phase string
	Steps []spec.Step
	// FirstStep is the number that the first step has in the table.
	FirstStep int
	// Started is when the node started, from which samples count.
	Started time.Time
	// HostDir is where host steps run.
	HostDir string
	Limits  spec.Limits
	Record  *spec.Capture
	// A zero SampleEvery or CheckpointEvery is never. A zero CheckpointKeep is all.
	SampleEvery, CheckpointEvery time.Duration
	CheckpointKeep               int
	Logs                         *Logs
	// Write adds a record to the journal. It is called from several goroutines.
	Write func(journal.Record)
}

// State is what a fork inherits outside its container. The zero value is a root's.
type State struct {
	// main and background hold the lines that were half printed at the snapshot: the fork prints the rest.
	main, background lines
	shell            shellState
}

// Session is a container and the steps that run in it.
type Session struct {
	Config
	tasks []*task
	// expected holds the patterns of all expect steps.
	expected []*regexp.Regexp
	// arrived signals a new unread line.
	arrived chan struct{}

	// mu guards what output changes, and changes to container.
	mu        sync.Mutex
	container engine.Container
	heard     heard
	mainTail  tail
	// frozen is heard as it was at the instant of the latest live snapshot.
	frozen heard

	shell shellState
	position
	history
	meter
	// rows are the attempts so far, of which the first written are in the journal.
	rows    []*journal.Step
	written int
	// output is that of the last step.
	output *printed
}

// New returns a session with no container, in which only host steps can run until Launch.
func New(config Config, from State) *Session {
	s := &Session{Config: config, arrived: make(chan struct{}, 1), shell: from.shell}
	s.heard = heard{main: from.main.clone(), background: from.background.clone(), metrics: journal.Metrics{}}
	s.mainTail.limit = shownOutput
	s.tasks, _ = s.plan(config.Steps, 0)
	return s
}

// Launch gives the session its container.
func (s *Session) Launch(ctx context.Context, origin engine.Origin) error {
	return s.launch(ctx, origin, nil)
}

func (s *Session) launch(ctx context.Context, origin engine.Origin, adopt map[int]sandbox.Streams) error {
	container, err := origin.Launch(ctx, sandbox.Launch{
		Limits:     sandbox.Limits{Memory: s.Limits.Memory, Disk: s.Limits.Disk, Pids: int64(s.Limits.Pids), CPUs: s.Limits.CPUs},
		Identity:   s.Node.Identity(),
		Seed:       s.Node.Seed,
		Env:        s.nodeEnv(),
		Main:       s.streams(s.hearMain),
		Background: s.streams(s.hearBackground),
		Adopt:      adopt,
		Frozen:     s.freeze,
	})
	if err != nil {
		return Explain(ctx, err)
	}
	s.swap(container)
	return nil
}

// swap replaces the container and returns the old one.
func (s *Session) swap(container engine.Container) engine.Container {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.container
	s.container = container
	return old
}

func (s *Session) nodeEnv() []string {
	return []string{"LF_NODE=" + s.Node.Path, "LF_SEED=" + strconv.FormatUint(uint64(s.Node.Seed), 10)}
}

// Run runs the steps, for at most the time given.
func (s *Session) Run(ctx context.Context, allowed time.Duration) error {
	ctx, cancel := context.WithTimeoutCause(ctx, allowed,
		Failf(journal.Timeout, "the node reached its time limit of %v; raise limits.timeout", s.Limits.Timeout))
	defer cancel()
	defer s.startClocks()()
	err := s.runAll(ctx, s.tasks)
	if s.container == nil {
		return err
	}
	s.container.Flush()
	if main := s.container.Main(); main != nil && isDone(main.Done()) {
		// Its end is no failure, unless the kernel killed it for lack of memory.
		if _, mainErr := s.mainExit(ctx, main); err == nil && StatusOf(mainErr) == journal.OOM {
			err = fmt.Errorf("the main process: %w", mainErr)
		}
	}
	if err == nil && isDone(s.container.Done()) {
		return s.death()
	}
	return err
}

// Stop ends the session with a snapshot, which is ready when it returns.
func (s *Session) Stop(ctx context.Context) (engine.Snapshot, State, error) {
	forgotten := s.forget()
	snapshot, err := s.swap(nil).Stop(ctx)
	if err != nil {
		return nil, State{}, Explain(ctx, errors.Join(err, forgotten))
	}
	stats, err := snapshot.Wait(ctx)
	if err = errors.Join(err, forgotten); err != nil {
		return nil, State{}, Explain(ctx, errors.Join(err, snapshot.Close()))
	}
	s.Write(snapshotRecord(s.Node.Path, "", stats))
	s.mu.Lock()
	defer s.mu.Unlock()
	return snapshot, State{s.heard.main.clone(), s.heard.background.clone(), s.shell}, nil
}

// Close ends the container, if there is one, and frees the checkpoints.
func (s *Session) Close() error {
	err := s.forget()
	if container := s.swap(nil); container != nil {
		err = errors.Join(err, container.Close())
	}
	return err
}

// Metrics returns the metrics so far.
func (s *Session) Metrics() journal.Metrics {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.heard.metrics)
}

// MainOutput returns the end of what the main process printed.
func (s *Session) MainOutput() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	text, _ := s.mainTail.last(s.shown())
	return text
}

// LastOutput returns the whole standard output of a proposer's last step.
func (s *Session) LastOutput() ([]byte, error) {
	if s.output == nil {
		return nil, nil
	}
	text, cut := s.output.tails[stdout].last(parsedOutput)
	if cut {
		return nil, Failf(journal.Failed, "it printed more than %d MiB; print fewer or shorter proposals", parsedOutput>>20)
	}
	return []byte(text), nil
}

// Rows returns every attempt at a step.
func (s *Session) Rows() []*journal.Step { return s.rows }

func (s *Session) shown() int { return int(min(shownOutput, s.Limits.Output)) }

// death says why the container ended by itself.
func (s *Session) death() error {
	if err := s.container.Err(); err != nil {
		return err
	}
	return errors.New("the container ended unexpectedly")
}

func isDone(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
