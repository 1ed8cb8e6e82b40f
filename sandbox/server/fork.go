//go:build linux

package server

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/lfbatch/lfbatch/sandbox"
	"github.com/lfbatch/lfbatch/sandbox/client"
)

// forkMemory is a little more than an idle fork takes, with what the kernel holds for it.
const forkMemory = 2 << 20

func (s *server) fork(ctx context.Context, t target, request client.ForkRequest) ([]client.Sandbox, error) {
	if request.Count < 1 {
		return nil, refuse(client.Invalid, "count must be 1 or more, not %d", request.Count)
	}
	states := []client.State{client.Running, client.Stopped}
	if request.Snapshot != "" {
		states = nil
	}
	parent, err := s.take(ctx, t.sandbox, "fork", states...)
	if err != nil {
		return nil, err
	}
	like := client.Sandbox{Parent: parent.ID, Depth: parent.Depth + 1, Image: parent.Image, Limits: parent.Limits}
	boxes, err := s.reserve(like, request.Count, func(i int) string {
		if request.Count == 1 || request.Name == "" {
			return request.Name
		}
		return fmt.Sprintf("%s-%d", request.Name, i)
	})
	if err != nil {
		parent.release()
		return nil, err
	}
	source, err := s.sourceOf(ctx, parent, request)
	// With a handle of their own on the snapshot, the forks need nothing more of their parent.
	parent.release()
	containers := make([]*sandbox.Container, len(boxes))
	if err == nil {
		err = s.restoreAll(ctx, source, boxes, containers)
		s.report(source.Close())
	}
	return s.publish(ctx, boxes, containers, err)
}

func (s *server) sourceOf(ctx context.Context, b *box, request client.ForkRequest) (*sandbox.Snapshot, error) {
	available, err := s.engine.Available()
	if err != nil {
		return nil, err
	}
	if need := int64(request.Count) * forkMemory; need > available {
		return nil, refuse(client.TooMany, "%d forks need about %s of memory, and %s is available: free some, or ask for fewer",
			request.Count, humanize.IBytes(uint64(need)), humanize.IBytes(uint64(max(available, 0))))
	}
	if request.Snapshot != "" || b.State == client.Stopped {
		return s.open(ctx, b, cmp.Or(request.Snapshot, stopName))
	}
	began := time.Now()
	live, err := b.container.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	s.background.Go(func() { _, _ = s.await(b, live, "snapshot", began) }) // the forks report a failure
	return live, nil
}

func (s *server) restoreAll(ctx context.Context, source *sandbox.Snapshot, boxes []*box, containers []*sandbox.Container) error {
	if _, err := source.Wait(ctx); err != nil {
		return err
	}
	forking, ctx := errgroup.WithContext(ctx)
	forking.SetLimit(runtime.NumCPU())
	for i, b := range boxes {
		forking.Go(func() (err error) {
			if err = ctx.Err(); err == nil {
				containers[i], err = s.restore(ctx, b, source)
			}
			return err
		})
	}
	return forking.Wait()
}

// restore is too short to be worth cutting off.
func (s *server) restore(ctx context.Context, b *box, source *sandbox.Snapshot) (*sandbox.Container, error) {
	began := time.Now()
	c, err := s.engine.Fork(context.WithoutCancel(ctx), source, b.launch())
	if err == nil {
		s.time(b, "restore", began, nil)
	}
	return c, err
}

// publish makes unborn sandboxes visible. After a failure it removes them instead, and so it does when the client has
// hung up, since nobody would learn their ids.
func (s *server) publish(ctx context.Context, boxes []*box, containers []*sandbox.Container, failure error) ([]client.Sandbox, error) {
	if err := cmp.Or(failure, ctx.Err()); err != nil {
		s.abandon(boxes, containers)
		return nil, err
	}
	born := make([]client.Sandbox, len(boxes))
	for i, b := range boxes {
		b.turn <- struct{}{}
		born[i] = s.run(b, containers[i])
		b.release()
	}
	return born, nil
}

func (s *server) abandon(boxes []*box, containers []*sandbox.Container) {
	for i, b := range boxes {
		s.closeContainer(b, containers[i])
		s.mu.Lock()
		s.forget(b)
		s.mu.Unlock()
	}
}
