//go:build linux

package server

import (
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/lfbatch/lfbatch/sandbox"
	"github.com/lfbatch/lfbatch/sandbox/client"
	"github.com/lfbatch/lfbatch/sandbox/internal/wire"
)

// command is a process whose client is waiting for it.
type command struct {
	*sandbox.Process
	container *sandbox.Container
	box       *box
	terminal  bool
	timedOut  atomic.Bool
}

// running returns a sandbox's container without keeping its turn, for work that may take any time.
func (s *server) running(ctx context.Context, ref, verb string) (*box, view, error) {
	b, err := s.take(ctx, ref, verb, client.Running)
	if err != nil {
		return nil, view{}, err
	}
	defer b.release()
	return b, view{Sandbox: b.Sandbox, container: b.container}, nil
}

// overtaken explains an error that came of another request's changing the sandbox meanwhile.
func overtaken(b *box, c *sandbox.Container, err error) error {
	switch cause := c.Err(); {
	case err == nil || errors.Is(err, sandbox.ErrWorkload) || errors.Is(err, sandbox.ErrOutOfMemory):
		return err
	case errors.Is(err, sandbox.ErrFrozen):
		return refuse(client.WrongState, "%s is frozen: thaw it first", b.label())
	case cause != nil:
		return refuse(client.WrongState, "%s was stopped, rolled back, deleted or lost meanwhile (%v)", b.label(), cause)
	case errors.Is(err, io.ErrClosedPipe):
		return refuse(client.WrongState, "the command takes no more input")
	}
	return err
}

func commandOf(request wire.Exec, output *queue) (sandbox.Command, error) {
	env, err := envList(request.Env)
	switch {
	case len(request.Command) == 0:
		err = refuse(client.Invalid, "command is missing: give a list of a program and its arguments")
	case request.TimeoutMS < 0 || request.TimeoutMS > math.MaxInt64/int64(time.Millisecond):
		err = refuse(client.Invalid, "timeout_ms is out of range: leave it out for none")
	case len(request.Stdin) > 0 && (request.OpenStdin || request.Terminal != nil):
		err = refuse(client.Invalid, "stdin cannot go with open_stdin or terminal: send the input to the command once it runs")
	}
	return sandbox.Command{
		Argv: request.Command, Env: env, Workdir: request.Workdir, User: request.User, Stdin: request.Stdin,
		StreamInput: request.OpenStdin && request.Terminal == nil, Terminal: (*sandbox.TerminalSize)(request.Terminal),
		Streams: streamsTo(output.addPaced),
	}, err
}

func (s *server) exec(w http.ResponseWriter, r *http.Request) error {
	ctx, output := r.Context(), newQueue()
	request, err := decode[wire.Exec](w, r)
	if err != nil {
		return err
	}
	wanted, err := commandOf(request, output)
	if err != nil {
		return err
	}
	b, v, err := s.running(ctx, targetOf(r).sandbox, "run a command in")
	if err != nil {
		return err
	}
	c := &command{container: v.container, box: b, terminal: request.Terminal != nil}
	// A spawn that was cut off could not kill its process, were the sandbox frozen just then.
	if c.Process, err = c.container.Spawn(context.WithoutCancel(ctx), wanted); err != nil {
		return overtaken(b, c.container, err)
	}
	id := newID()
	s.commands.Store(id, c)
	defer s.commands.Delete(id)
	if request.TimeoutMS > 0 {
		defer time.AfterFunc(time.Duration(request.TimeoutMS)*time.Millisecond, func() {
			c.timedOut.Store(true)
			c.kill()
		}).Stop()
	}
	s.background.Go(func() { output.add(c.outcome()) })
	output.stream(ctx, w, wire.Event{Command: id})
	s.background.Go(c.abandon)
	return nil
}

const killed = 128 + int(syscall.SIGKILL)

func (c *command) outcome() wire.Event {
	exit, err := c.Wait(context.Background())
	if err == nil && exit == killed {
		err = c.container.Err()
	}
	if err != nil {
		return failureEvent(classify(overtaken(c.box, c.container, err)))
	}
	return wire.Event{End: &wire.End{ExitCode: &exit, TimedOut: exit == killed && c.timedOut.Load()}}
}

// hangupGrace is how long a shell has to pass a hang-up on to its jobs.
const hangupGrace = 2 * time.Second

// abandon ends a command whose client has gone, unless it has ended.
func (c *command) abandon() {
	if c.terminal {
		c.CloseInput()
		if c.endsWithin(hangupGrace) {
			return
		}
	}
	c.kill()
}

// kill waits for a frozen sandbox to be thawed.
func (c *command) kill() {
	for wait := time.Duration(0); !c.endsWithin(wait); wait = 100 * time.Millisecond {
		if !errors.Is(c.Kill(), sandbox.ErrFrozen) {
			return
		}
	}
}

func (c *command) endsWithin(patience time.Duration) bool {
	select {
	case <-c.Done():
	case <-c.container.Done():
	case <-time.After(patience):
		return false
	}
	return true
}

const lastSignal = 64

func (s *server) control(ctx context.Context, t target, request wire.Control) (nothing, error) {
	if request.Signal < 0 || request.Signal > lastSignal {
		return nothing{}, refuse(client.Invalid, "there is no signal %d: give a number from 1 to %d", request.Signal, lastSignal)
	}
	found, _ := s.commands.Load(t.command)
	c, running := found.(*command)
	if !running {
		return nothing{}, refuse(client.NotFound, "no running command has the id %.80q", t.command)
	}
	return nothing{}, overtaken(c.box, c.container, c.apply(ctx, request))
}

func (c *command) apply(ctx context.Context, request wire.Control) error {
	if request.Resize != nil {
		if err := c.Resize(sandbox.TerminalSize(*request.Resize)); err != nil {
			return err
		}
	}
	if len(request.Stdin) > 0 {
		if err := c.Send(ctx, request.Stdin); err != nil {
			return err
		}
	}
	if request.CloseStdin {
		c.CloseInput()
	}
	if request.Signal != 0 {
		return c.Signal(syscall.Signal(request.Signal))
	}
	return nil
}

func (s *server) send(ctx context.Context, t target, request wire.Input) (nothing, error) {
	b, v, err := s.running(ctx, t.sandbox, "send input to")
	if err != nil {
		return nothing{}, err
	}
	main := v.container.Main()
	unheard := refuse(client.WrongState, "%s has no main process that runs, so nothing would read the input", b.label())
	if main == nil || v.ExitCode != nil {
		return nothing{}, unheard
	}
	sending, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		_, _ = main.Wait(sending)
		cancel()
	}()
	err = v.container.Send(sending, request.Stdin)
	if errors.Is(err, context.Canceled) && ctx.Err() == nil {
		err = unheard
	}
	return nothing{}, overtaken(b, v.container, err)
}
