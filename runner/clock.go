package runner

import (
	"context"
	"errors"
	"time"

	"github.com/lfbatch/lfbatch/runner/journal"
)

func (c *contest) startClock(allowed time.Duration) {
	timed, stop := context.WithTimeoutCause(c.ctx, allowed, errOutOfTime)
	whole, end := context.WithCancelCause(timed)
	c.whole, c.endWhole, c.expire = whole, stop, func() { end(errOutOfTime) }
	c.expiry = c.past.expired[expansion{node: c.first.parent.Path, group: c.first.group.Name}]
}

// timeIsUp journals at which move max_time was reached, and lets a resumed search stop at that same move.
func (c *contest) timeIsUp() bool {
	if c.expiry != nil && c.moves >= c.expiry.Moves {
		c.expire()
	}
	cause := context.Cause(c.whole)
	if c.expiry == nil && errors.Is(cause, errOutOfTime) {
		c.expiry = &journal.Expiry{Node: c.first.parent.Path, Group: c.first.group.Name, Moves: c.moves}
		c.write(c.expiry)
	}
	return cause != nil
}
