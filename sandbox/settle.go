//go:build linux

package sandbox

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/lfbatch/lfbatch/sandbox/internal/procfs"
)

const settleTimeout = 5 * time.Second

// freezeSettled freezes the container at a moment that CRIU can cope with.
func (d *dump) freezeSettled(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	for {
		if err := d.cgroup.Freeze(); err != nil {
			return err
		}
		waitErr := d.cgroup.AwaitFrozen(ctx)
		unrest := d.findUnrest()
		if unrest == nil {
			return waitErr
		}
		if errors.Is(ctx.Err(), context.DeadlineExceeded) || !errors.Is(unrest, ErrWorkload) {
			return unrest
		}
		if err := errors.Join(ctx.Err(), d.cgroup.Thaw()); err != nil {
			return err
		}
		time.Sleep(200 * time.Microsecond)
	}
}

// findUnrest looks for passing states in which CRIU would harm the source. It cannot run its code in a thread that has
// faulted and not yet been signalled, as happens all the time in a JVM. It cannot stop a thread that waits for a frozen
// child of vfork. And it puts a terminal's unread output back changed.
func (d *dump) findUnrest() error {
	tids, err := d.cgroup.Threads()
	if err != nil {
		return err
	}
	terminals, _ := fs.Glob(d.root, "dev/pts/[0-9]*")
	for _, tid := range tids {
		switch thread, statusErr := procfs.Status(tid); {
		case statusErr != nil:
		case thread.Unsettled:
			return obstacle{"a thread that does not come to rest", "let it finish what it waits for before the snapshot"}.in(thread)
		case d.runsOn && len(terminals) > 0 && procfs.HasTerminalOutput(tid):
			return obstacle{"a terminal with unread output", "let it read that before the snapshot"}.in(thread)
		}
	}
	return nil
}
