//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/lfbatch/lfbatch/sandbox/internal/initd"
)

// Send writes to a command that has a Terminal or StreamInput. It waits while the process is not reading, and returns
// io.ErrClosedPipe once the process or its input has ended. In a fork such a command waits for more input, which the
// Process that Container.Process returns can give.
func (p *Process) Send(ctx context.Context, data []byte) error {
	ctx, cancel := p.container.alive(ctx)
	defer cancel()
	return p.container.blame(p.container.init.Write(ctx, p.started, data))
}

// CloseInput ends a streamed input after what has been sent. It hangs a terminal up, as closing its window would.
func (p *Process) CloseInput() { p.container.init.EndInput(p.started) }

// Resize changes the size of the command's terminal. It does nothing if there is none.
func (p *Process) Resize(size TerminalSize) error {
	ctx, cancel := p.container.alive(context.Background())
	defer cancel()
	return p.container.blame(p.container.init.Resize(ctx, p.started, *size.winsize()))
}

func (s *TerminalSize) winsize() *unix.Winsize {
	if s == nil {
		return nil
	}
	return &unix.Winsize{Row: s.Rows, Col: s.Columns}
}

// holdTerminals keeps the terminals empty for the length of a dump.
func (d *dump) holdTerminals() error {
	relays := d.init.Relays()
	if len(relays) == 0 {
		return nil
	}
	processes, err := d.processes()
	for _, inner := range relays {
		relay, running := processes[inner]
		if !running {
			continue
		}
		if release, err := initd.HoldTerminal(relay.Pid); err == nil {
			d.holds.addQuiet(release)
		} else if !errors.Is(err, unix.ESRCH) && !errors.Is(err, unix.EBADF) { // or it has just ended
			return fmt.Errorf("empty a terminal for the snapshot: %w", err)
		}
	}
	return err
}

// Signal sends a signal to the process and its group, unless it has ended.
func (p *Process) Signal(signal syscall.Signal) error {
	const lastSignal = 64
	if signal < 1 || signal > lastSignal {
		return fmt.Errorf("there is no signal %d", signal)
	}
	ctx, cancel := p.container.alive(context.Background())
	defer cancel()
	return p.container.blame(p.container.init.Signal(ctx, p.started, signal))
}

// ErrFrozen is what Spawn, Snapshot, Signal, Kill and Resize return between Freeze and Thaw.
var ErrFrozen = initd.ErrFrozen

// Freeze returns once no process of the container runs. It first waits for a snapshot that is being written.
func (c *Container) Freeze() error {
	c.busy <- struct{}{}
	defer func() { <-c.busy }()
	if c.Err() != nil || c.init.Frozen() != nil {
		return c.Err()
	}
	ctx, cancel := c.alive(context.Background())
	defer cancel()
	if err := c.init.Freeze(ctx); err != nil {
		return c.blame(err)
	}
	if c.listener != nil {
		defer c.listener.Hold()() // the supervisor must not be halfway through a call
	}
	err := c.cgroup.Freeze()
	if err == nil {
		err = c.cgroup.AwaitFrozen(ctx)
	}
	if err != nil {
		return c.blame(errors.Join(err, c.thaw()))
	}
	return nil
}

// Thaw lets a frozen container run on.
func (c *Container) Thaw() error {
	c.busy <- struct{}{}
	defer func() { <-c.busy }()
	if c.Err() != nil || c.init.Frozen() == nil {
		return c.Err()
	}
	return c.thaw()
}

func (c *Container) thaw() error {
	if err := c.cgroup.Thaw(); err != nil {
		return err
	}
	c.init.Thaw()
	return nil
}
