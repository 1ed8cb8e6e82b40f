//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/lfbatch/lfbatch/sandbox/internal/criu"
)

// Fork creates a container that goes on from a snapshot. It waits for one that is still being written.
func (e *Engine) Fork(ctx context.Context, snapshot *Snapshot, launch Launch) (*Container, error) {
	source, err := snapshot.ready(ctx)
	if err != nil {
		return nil, err
	}
	r, err := e.takeRestorer(ctx, source.Value, launch.Limits)
	if err != nil {
		return nil, errors.Join(err, source.Release())
	}
	c, err := e.newContainer(source.Value.template, source, r.cgroup, launch)
	if err != nil {
		return nil, errors.Join(err, r.discard())
	}
	if err = c.restore(ctx, r); err == nil {
		err = c.startLimits()
	}
	if err == nil {
		err = c.callHook(ctx, fmt.Sprintf("RESEED %d", launch.Seed))
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	e.stockSpares(c.template.restorerKind())
	return c, nil
}

// restore takes the restorer over.
func (c *Container) restore(ctx context.Context, r *restorer) (err error) {
	ctx, cancel := c.engine.tool.bound(ctx)
	defer cancel()
	if c.listener = r.listener; c.listener != nil {
		go c.listener.Serve(r.supervisor.Answer, func(err error) {
			c.fail(fmt.Errorf("the fork's memory could not be kept exact: %w", err))
		})
	}
	mounts, err := c.startMounter()
	if err != nil {
		r.worker.Close()
		return err
	}
	// The fork can work while its helpers end. Whatever reads its cgroup waits for that.
	c.helpersGone = sync.OnceFunc(func() {
		mounts.Close()
		r.worker.Close()
	})
	var resuming undoList
	connect := func() error { return nil }
	if criu.HasConnections(c.source.Value.path(imagesName)) {
		if connect, err = c.cgroup.DropPackets(); err != nil {
			return err
		}
	}
	err = r.worker.Restore(ctx, c.source.Value.path(imagesName), c.dir, mountNamespaceOf(mounts.Pid()), func(moment string, pid int) (err error) {
		switch {
		case moment == criu.RootCreated:
			if err = c.watch(pid); err == nil {
				c.root, err = mounts.finish(ctx, pid)
			}
		case moment == criu.Connected:
			err = connect()
		case moment == criu.Resuming && c.listener != nil && !c.engine.unsupervised:
			// CRIU lets threads go one by one, and the supervisor may need to stop them all.
			resuming.addQuiet(c.listener.Hold())
			r.supervisor.Activate()
		}
		return err
	})
	if err = errors.Join(err, resuming.run()); err != nil {
		return c.explainRestore(err)
	}
	go c.helpersGone()
	c.init.Restored()
	return nil
}
