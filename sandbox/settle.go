//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/lfbatch/lfbatch/sandbox/internal/procfs"
)

const settleTimeout = 5 * time.Second

// freezeSettled freezes the container at a moment that CRIU can cope with.
func (d *dump) freezeSettled(ctx context.Context) error {
	freezing, cancel := context.WithTimeout(ctx, 2*settleTimeout)
	defer cancel()
	for began, pause := time.Now(), 200*time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		if err := d.cgroup.Freeze(); err != nil {
			return err
		}
		waitErr := d.cgroup.AwaitFrozen(freezing)
		unrest := d.findUnrest()
		if !errors.Is(unrest, ErrWorkload) || time.Since(began) > settleTimeout {
			return cmp.Or(unrest, waitErr)
		}
		if err := errors.Join(ctx.Err(), d.cgroup.Thaw()); err != nil {
			return err
		}
		time.Sleep(pause)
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
