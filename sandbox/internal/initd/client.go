//go:build linux

package initd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/lfbatch/lfbatch/sandbox/internal/script"
	"github.com/lfbatch/lfbatch/sandbox/internal/stdio"
)

// MainID is the ID of the main process. Other commands count up from it, through all generations.
const MainID = 0

const (
	stdinName = "stdin"
	// Streams are open to every user, since programs reopen /dev/stdout after they drop root.
	streamMode  = 0o666
	controlMode = 0o600
)

func streamName(id, stream int) string { return strconv.Itoa(id) + [2]string{".out", ".err"}[stream] }

// IsOutput says whether a path in a container is a FIFO that the engine reads. Its unread bytes belong to the
// container that wrote them, and to no fork.
func IsOutput(path string) bool {
	name, inside := strings.CutPrefix(path, Dir+"/")
	return inside && name != stdinName && name != doorbellName
}

// Sinks receive a command's standard output and standard error.
type Sinks [2]io.Writer

// Process is a command that the init started.
type Process struct {
	Status
	outputs []*stdio.Output
	done    chan struct{}
}

// Status is what a snapshot keeps of a Process: one that runs, or whose streams a daemon still holds.
type Status struct {
	ID, Pid int
	Ended   bool
	Exit    int
}

// State is what a snapshot keeps of a Client.
type State struct {
	LastID int
	// LastPid is the pid that the container gave out last. A fork goes on from there, so that it reuses none.
	LastPid   int
	Processes []Status
}

// Done is closed when the process has ended and its output has been written. Exit is valid from then on.
func (p *Process) Done() <-chan struct{} { return p.done }

// Client talks to one container's init through the container's control folder.
type Client struct {
	dir        string
	background Sinks
	doorbell   *stdio.Input
	stdin      *stdio.Input
	events     *stdio.Output
	closed     chan struct{}
	turn       chan struct{} // one request at a time, and none during a snapshot

	mu        sync.Mutex
	lastID    int
	lastPid   int
	processes map[int]*Process
	pending   *request
	partial   []byte
}

type request struct {
	program  *script.Program
	process  *Process // nil unless it starts a command
	failure  error
	answered chan struct{}
}

// ErrClosed is returned once the container has ended.
var ErrClosed = errors.New("the container has ended")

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

func (c *Client) newProcess(status Status, sinks Sinks) (*Process, error) {
	p := &Process{Status: status, done: make(chan struct{})}
	if status.Ended {
		close(p.done)
	}
	for stream, sink := range sinks {
		output, err := stdio.NewOutput(filepath.Join(c.dir, streamName(status.ID, stream)), streamMode, sink)
		if err != nil {
			p.closeOutputs()
			return nil, err
		}
		p.outputs = append(p.outputs, output)
	}
	return p, nil
}

func (p *Process) attached() {
	for _, output := range p.outputs {
		output.Attached()
	}
}

// flush says whether nobody can write to the process's streams any more.
func (p *Process) flush() (ended bool) {
	ended = true
	for _, output := range p.outputs {
		ended = output.Flush() && ended
	}
	return ended
}

func (p *Process) closeOutputs() {
	for _, output := range p.outputs {
		output.Close()
	}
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
	p, err := c.newProcess(Status{ID: id}, sinks)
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
		return c.Kill(context.Background(), r.process)
	case <-c.closed:
		return ErrClosed
	}
}

// Kill sends SIGKILL to the process's group, unless the process has ended.
func (c *Client) Kill(ctx context.Context, p *Process) error {
	if err := c.takeTurn(ctx); err != nil {
		return err
	}
	select {
	case <-p.done:
		<-c.turn
		return nil
	default:
		return c.send(&request{program: killRequest(p.Pid)})
	}
}

func (c *Client) takeTurn(ctx context.Context) error {
	select {
	case c.turn <- struct{}{}:
		return nil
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
	releaseInput := c.stdin.Hold()
	return func() {
		releaseInput()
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
	state := State{LastID: c.lastID, LastPid: c.lastPid}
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
		p.closeOutputs()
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
