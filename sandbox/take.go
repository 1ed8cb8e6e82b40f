//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/lfbatch/lfbatch/sandbox/internal/store"
)

// Snapshot takes a snapshot, and returns as soon as the container runs again. Memory is copied after that; see
// Snapshot.Wait. If either fails, the container runs on unharmed, unless CRIU died or hung: then it is ended.
func (c *Container) Snapshot(ctx context.Context) (*Snapshot, error) {
	d, shared, err := c.beginDump(ctx)
	if err != nil {
		return nil, err
	}
	snapshot := c.engine.newHandle(shared)
	resumed := make(chan struct{})
	d.runsOn, d.resumed = true, func() { close(resumed) }
	go func() {
		// The caller cannot cancel this: cutting CRIU off would harm the container.
		ctx, cancel := c.alive(context.WithoutCancel(ctx))
		defer cancel()
		c.completeDump(ctx, d, shared)
	}()
	select {
	case <-resumed:
	case <-d.image.written:
		err = d.image.failure
	}
	if err = errors.Join(err, c.callHook(context.WithoutCancel(ctx), "RESUME")); err != nil {
		return nil, errors.Join(err, snapshot.Close())
	}
	return snapshot, nil
}

// Stop takes the container's last snapshot, which is ready when it returns. It closes the container, even on error.
// A frozen container is thawed first, and so runs for a moment.
func (c *Container) Stop(ctx context.Context) (*Snapshot, error) {
	defer c.Close()
	c.engine.stockSpares(c.template.restorerKind()) // forks are about to follow
	_ = c.Thaw()                                    // if that fails, beginDump says that the container is frozen
	d, shared, err := c.beginDump(ctx)
	if err != nil {
		return nil, err
	}
	snapshot := c.engine.newHandle(shared)
	if c.completeDump(ctx, d, shared); d.image.failure != nil {
		return nil, errors.Join(d.image.failure, snapshot.Close())
	}
	return snapshot, nil
}

// beginDump waits its turn and readies the workload. On success completeDump must follow.
func (c *Container) beginDump(ctx context.Context) (_ *dump, _ *store.Shared[*image], err error) {
	select {
	case c.busy <- struct{}{}:
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	defer func() {
		if err != nil {
			<-c.busy
		}
	}()
	began := time.Now()
	c.helpersGone()
	if err := cmp.Or(ctx.Err(), c.enforceLimits(), c.Err(), c.init.Frozen()); err != nil {
		return nil, nil, err
	}
	if err := c.checkRoom(); err != nil {
		return nil, nil, err
	}
	shared, err := c.engine.newImage(c.template)
	if err != nil {
		return nil, nil, err
	}
	if err := c.callHook(ctx, "QUIESCE"); err != nil {
		return nil, nil, errors.Join(err, shared.Release())
	}
	return &dump{Container: c, image: shared.Value, began: began}, shared, nil
}

// checkRoom refuses a snapshot that would run the machine out of memory, which the kernel answers by killing.
func (c *Container) checkRoom() error {
	usage, usageErr := c.cgroup.Usage()
	available, err := c.engine.Available()
	if err = errors.Join(err, usageErr); err == nil && usage.Anon > available {
		err = fmt.Errorf("the snapshot needs up to %s of memory, and %s is available: free some, or run fewer nodes at once",
			humanize.IBytes(uint64(usage.Anon)), humanize.IBytes(uint64(available)))
	}
	return err
}

func (c *Container) completeDump(ctx context.Context, d *dump, shared *store.Shared[*image]) {
	defer func() { <-c.busy }()
	ctx, cancel := c.engine.tool.bound(ctx)
	defer cancel()
	unneeded := shared
	if err := d.take(ctx); err != nil {
		d.image.failure = errors.Join(c.explainDump(err), d.image.free())
	} else if d.hidesPages() {
		// The next one shares the pages that have not changed since.
		unneeded, c.checkpoint = c.checkpoint, shared
	}
	close(d.image.written)
	if unneeded != nil {
		c.engine.chores.Go(unneeded.Release)
	}
}
