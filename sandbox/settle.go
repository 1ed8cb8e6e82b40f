//go:build linux

package sandbox

import (
	"context"
	"errors"
	"time"

	"github.com/lfbatch/lfbatch/sandbox/internal/procfs"
)

const settleTimeout = 10 * time.Second

// freezeSettled freezes the container at a moment that CRIU can cope with. It cannot run its code in a thread that
// has faulted and not yet been signalled, as happens all the time in a JVM, and breaks the process when it tries. And
// it cannot stop a thread that waits for a frozen child of vfork.
func (c *Container) freezeSettled(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	for {
		if err := c.cgroup.Freeze(); err != nil {
			return err
		}
		waitErr := c.cgroup.AwaitFrozen(ctx)
		tids, err := c.cgroup.Threads()
		if err != nil {
			return err
		}
		var unsettled *procfs.Process
		for _, tid := range tids {
			if thread, err := procfs.Status(tid); err == nil && thread.Unsettled {
				unsettled = &thread
			}
		}
		if unsettled == nil {
			return waitErr
		}
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return obstacle{"a thread that does not come to rest", "let it finish what it waits for before the snapshot"}.in(*unsettled)
		}
		if err := errors.Join(ctx.Err(), c.cgroup.Thaw()); err != nil {
			return err
		}
		time.Sleep(200 * time.Microsecond)
	}
}
