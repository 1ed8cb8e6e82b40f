//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/lfbatch/lfbatch/sandbox/internal/cgroup"
	"github.com/lfbatch/lfbatch/sandbox/internal/procfs"
)

// headroom is what the engine's own work in a container may take beyond its limits.
type headroom struct{ memory, tasks int64 }

// engineTasks is the init, and the child through which it carries out a request.
const engineTasks = 2

// applyLimits sets the limits that the kernel enforces.
func (c *Container) applyLimits(extra headroom) error {
	var errs []error
	if c.limits.Memory > 0 {
		err := c.cgroup.LimitMemory(c.limits.Memory + extra.memory)
		if errors.Is(err, cgroup.ErrOverLimit) {
			err = c.outOfMemory()
		}
		errs = append(errs, err)
	}
	if c.limits.Pids > 0 {
		errs = append(errs, c.cgroup.LimitTasks(c.limits.Pids+engineTasks+extra.tasks))
	}
	if c.limits.CPUs > 0 {
		errs = append(errs, c.cgroup.LimitCPU(c.limits.CPUs))
	}
	return errors.Join(errs...)
}

// makeHeadroom keeps a snapshot from pushing the container over its limits: CRIU's code runs inside it, and a holder
// keeps the old copy of every page that is written meanwhile.
func (c *Container) makeHeadroom() (undo func(), err error) {
	const slack = 32 << 20
	pids, err := c.cgroup.Processes()
	if err == nil {
		err = c.applyLimits(headroom{memory: c.limits.Memory + slack, tasks: int64(len(pids)) + 1})
	}
	return func() {
		if err := c.applyLimits(headroom{}); err != nil {
			c.fail(err)
		}
	}, err
}

func (c *Container) outOfMemory() error {
	if c.limits.Memory > 0 {
		return fmt.Errorf("%w: its limit is %s", ErrOutOfMemory, humanize.IBytes(uint64(c.limits.Memory)))
	}
	return fmt.Errorf("%w: the kernel killed a process to free some", ErrOutOfMemory)
}

// enforceLimits ends a container that has run into a limit. Programs often go on after a child was killed or a fork
// failed, with a result that only looks right.
func (c *Container) enforceLimits() error {
	switch {
	case c.Err() != nil:
	case c.limits.Memory > 0 && c.cgroup.OutOfMemory():
		c.fail(c.outOfMemory())
	case c.limits.Pids > 0 && c.cgroup.RefusedTasks():
		c.fail(workloadError{fmt.Errorf("it reached its limit of %d processes and threads (pids)", c.limits.Pids)})
	case c.limits.Disk > 0 && c.diskUse() > c.limits.Disk:
		c.fail(workloadError{fmt.Errorf("its files passed its disk limit of %s", humanize.IBytes(uint64(c.limits.Disk)))})
	}
	if err := c.Err(); !errors.Is(err, errClosed) {
		return err
	}
	return nil
}

// diskUse counts deleted files that are still open too.
func (c *Container) diskUse() int64 {
	size, _ := c.upper.Size()
	pids, _ := c.cgroup.Processes()
	return size + procfs.DeletedBytes(pids, c.root.Dir())
}

const patrolInterval = 50 * time.Millisecond

// startLimits applies the limits, and checks on them until the container ends.
func (c *Container) startLimits() error {
	if c.limits == (Limits{}) {
		return nil
	}
	c.helpersGone()
	if err := c.applyLimits(headroom{}); err != nil || (c.limits.Memory == 0 && c.limits.Pids == 0 && c.limits.Disk == 0) {
		return err
	}
	go func() {
		for pause := patrolInterval; ; {
			select {
			case <-c.done:
				return
			case <-time.After(pause):
			}
			began := time.Now()
			_ = c.enforceLimits()
			// Walking a large layer must not take more than a tenth of a core.
			pause = max(patrolInterval, 10*time.Since(began))
		}
	}()
	return nil
}
