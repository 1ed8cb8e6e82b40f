//go:build linux

package initd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/lfbatch/lfbatch/sandbox/internal/script"
	"github.com/lfbatch/lfbatch/sandbox/internal/stdio"
)

// State is what a snapshot keeps of a Client.
type State struct {
	LastID int
	// LastPid is the pid that the container gave out last. A fork goes on from there, so that it reuses none.
	LastPid   int
	Processes []Status
	// Relay is the program behind terminals, once one has been opened.
	Relay []byte
}

// Client talks to one container's init through the container's control folder.
type Client struct {
	dir        string
	background Sinks
	doorbell   *stdio.Input
	stdin      *stdio.Input
	events     *stdio.Output
	closed     chan struct{}
	turn       chan struct{} // one request at a time, and none during a snapshot
	frozen     atomic.Bool

	mu        sync.Mutex
	lastID    int
	lastPid   int
	processes map[int]*Process
	pending   *request
	partial   []byte
	relay     []byte
}

type request struct {
	program  *script.Program
	process  *Process // nil unless it starts a command
	failure  error
	answered chan struct{}
}

// ErrClosed is returned once the container has ended.
var ErrClosed = errors.New("the container has ended")

// ErrFrozen is returned for a request that the init cannot answer now.
var ErrFrozen = errors.New("the container is frozen: thaw it first")

// NewClient creates the FIFOs for a container whose init has the given state: the zero State for a new one. sinks
// returns where a process's output goes. What daemons print after their command has ended goes to background.
func NewClient(dir string, state State, sinks func(id int) Sinks, background Sinks) (_ *Client, err error) {
	c := &Client{
		dir: dir, background: background, lastID: state.LastID, processes: map[int]*Process{},
		closed: make(chan struct{}), turn: make(chan struct{}, 1),
	}
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	if c.doorbell, err = stdio.NewInput(filepath.Join(dir, doorbellName), controlMode); err != nil {
		return nil, err
	}
	if c.stdin, err = stdio.NewInput(filepath.Join(dir, stdinName), streamMode); err != nil {
		return nil, err
	}
	if err := c.installRelay(state.Relay); err != nil {
		return nil, err
	}
	for _, status := range state.Processes {
		to := sinks(status.ID)
		if status.Ended && status.ID != MainID {
			to = background
		}
		if c.processes[status.ID], err = c.newProcess(status, to); err != nil {
			delete(c.processes, status.ID)
			return nil, err
		}
	}
	if c.events, err = stdio.NewOutput(filepath.Join(dir, eventsName), controlMode, eventWriter{c}); err != nil {
		return nil, err
	}
	return c, nil
}

// Restored says that the container's processes have their streams open again.
func (c *Client) Restored() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.processes {
		p.attached()
	}
}

// Process returns the process with an ID, or nil.
func (c *Client) Process(id int) *Process {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.processes[id]
}

// Running returns the processes that have not ended, by ID.
func (c *Client) Running() map[int]*Process {
	c.mu.Lock()
	defer c.mu.Unlock()
	running := maps.Clone(c.processes)
	maps.DeleteFunc(running, func(_ int, p *Process) bool { return p.Ended })
	return running
}

// Spawn starts a command. One that cannot be run ends with script.FailureExit and says why on its standard error.
func (c *Client) Spawn(ctx context.Context, command Command, main bool, sinks Sinks) (*Process, error) {
	if command.Terminal != nil {
		if err := c.installRelay(relayExecutable()); err != nil {
			return nil, err
		}
	}
	if err := c.takeTurn(ctx); err != nil {
		return nil, err
	}
	id := MainID
	if !main {
		c.mu.Lock()
		c.lastID++
		id = c.lastID
		c.mu.Unlock()
	}
	p, err := c.newProcess(Status{ID: id, Streamed: command.streamed()}, sinks)
	if err != nil {
		<-c.turn
		return nil, err
	}
	r := &request{program: command.request(id), process: p}
	c.mu.Lock()
	c.processes[id] = p
	c.mu.Unlock()
	if err := c.send(r); err != nil {
		return nil, err
	}
	select {
	case <-r.answered:
	case <-c.closed:
		return nil, ErrClosed
	case <-ctx.Done():
		go func() { _ = c.killOnceStarted(r) }()
		return nil, ctx.Err()
	}
	if p.Pid <= 0 {
		return nil, r.failure
	}
	if r.failure != nil && sinks[1] != nil {
		fmt.Fprintf(sinks[1], "lfbatch: cannot %v\n", r.failure)
	}
	return p, nil
}

func (c *Client) killOnceStarted(r *request) error {
	select {
	case <-r.answered:
		return c.Signal(context.Background(), r.process, unix.SIGKILL)
	case <-c.closed:
		return ErrClosed
	}
}

// Signal sends a signal to the process's group, unless the process has ended.
func (c *Client) Signal(ctx context.Context, p *Process, signal unix.Signal) error {
	return c.actOn(ctx, p, func(s Status) *script.Program { return signalRequest(s.Pid, signal) })
}

// Resize changes the size of the process's terminal, unless the process has ended.
func (c *Client) Resize(ctx context.Context, p *Process, size unix.Winsize) error {
	return c.actOn(ctx, p, func(s Status) *script.Program { return resizeRequest(s.Relay, size) })
}

// actOn runs a request that is about a process, and waits for it.
func (c *Client) actOn(ctx context.Context, p *Process, program func(Status) *script.Program) error {
	if err := c.takeTurn(ctx); err != nil {
		return err
	}
	c.mu.Lock()
	status := p.Status
	c.mu.Unlock()
	if status.Exited {
		<-c.turn
		return nil
	}
	r := &request{program: program(status)}
	if err := c.send(r); err != nil {
		return err
	}
	select {
	case <-r.answered:
		return r.failure
	case <-c.closed:
		return ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Freeze waits for the request under way, and refuses all later ones until Thaw.
func (c *Client) Freeze(ctx context.Context) error {
	if err := c.takeTurn(ctx); err != nil {
		return err
	}
	c.frozen.Store(true)
	<-c.turn
	return nil
}

// Thaw undoes Freeze.
func (c *Client) Thaw() { c.frozen.Store(false) }

// Frozen returns ErrFrozen between Freeze and Thaw, and else nil.
func (c *Client) Frozen() error {
	if c.frozen.Load() {
		return ErrFrozen
	}
	return nil
}

func (c *Client) takeTurn(ctx context.Context) error {
	select {
	case c.turn <- struct{}{}:
		err := c.Frozen()
		if err != nil {
			<-c.turn
		}
		return err
	case <-c.closed:
		return ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

// send rings the init. The caller's turn ends with the answer, or at once if ringing fails.
func (c *Client) send(r *request) error {
	r.answered = make(chan struct{})
	c.mu.Lock()
	c.pending = r
	c.mu.Unlock()
	err := os.WriteFile(filepath.Join(c.dir, requestName), r.program.Bytes(), controlMode)
	if err == nil {
		err = c.doorbell.Write(context.Background(), []byte{0})
	}
	if err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		r.failure = fmt.Errorf("send a request to the container's init: %w", err)
		c.answer(0)
		return r.failure
	}
	return nil
}

// Send writes to the main process's standard input.
func (c *Client) Send(ctx context.Context, data []byte) error { return c.stdin.Write(ctx, data) }

// Hold stops requests and input until release is called, so that a snapshot meets neither half done.
func (c *Client) Hold(ctx context.Context) (release func(), err error) {
	// Only a process inside can learn the last pid, and the simplest way is to be given the next.
	if err := c.takeTurn(ctx); err != nil {
		return nil, err
	}
	if err := c.send(&request{program: emptyRequest()}); err != nil {
		return nil, err
	}
	if err := c.takeTurn(ctx); err != nil {
		return nil, err
	}
	releases := []func(){c.stdin.Hold()}
	for _, p := range c.Running() {
		if p.Streamed {
			releases = append(releases, p.input.Hold())
		}
	}
	return func() {
		for _, release := range releases {
			release()
		}
		<-c.turn
	}, nil
}

// Flush handles all events and output that have been written so far.
func (c *Client) Flush() {
	c.events.Flush()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.processes {
		c.settle(p)
	}
}

// State describes the init for its forks. Call it while the container is frozen.
func (c *Client) State() State {
	c.Flush()
	c.mu.Lock()
	defer c.mu.Unlock()
	state := State{LastID: c.lastID, LastPid: c.lastPid, Relay: c.relay}
	for _, p := range c.processes {
		state.Processes = append(state.Processes, p.Status)
	}
	return state
}

// Close writes out what is left. Call it once the container's processes have ended.
func (c *Client) Close() {
	if c.events != nil {
		c.events.Close()
	}
	close(c.closed)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.processes {
		p.closeStreams()
	}
	for _, input := range []*stdio.Input{c.doorbell, c.stdin} {
		if input != nil {
			input.Close()
		}
	}
}

// ErrNoProcess marks a Spawn that failed because the container could not create a process.
var ErrNoProcess = errors.New("the container cannot start another process")

func noProcess(result int64) error { return fmt.Errorf("%w: %w", ErrNoProcess, syscall.Errno(-result)) }
