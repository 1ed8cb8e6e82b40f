//go:build linux

package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lfbatch/lfbatch/sandbox"
	"github.com/lfbatch/lfbatch/sandbox/client"
	"github.com/lfbatch/lfbatch/sandbox/internal/wire"
)

// The functions here that take a *box need its turn.

// run gives a sandbox its container.
func (s *server) run(b *box, c *sandbox.Container) client.Sandbox {
	b.output.resume()
	look := func() {
		b.turn <- struct{}{}
		defer b.release()
		s.notice(b)
	}
	s.background.Go(func() {
		if main := c.Main(); main != nil {
			select {
			case <-main.Done():
				look()
			case <-c.Done():
			}
		}
		<-c.Done()
		look()
	})
	return s.change(b, func() { b.container, b.State, b.Error, b.ExitCode = c, client.Running, "", nil })
}

// notice records what has happened in a container by itself: its end, or that of its main process.
func (s *server) notice(b *box) {
	if b.container == nil {
		return
	}
	if err := b.container.Err(); err != nil {
		s.lose(b, err)
		return
	}
	main := b.container.Main()
	if main == nil || b.ExitCode != nil {
		return
	}
	select {
	case <-main.Done():
		exit, err := main.Wait(context.Background())
		s.change(b, func() {
			if b.ExitCode = &exit; err != nil {
				b.Error = err.Error()
			}
		})
		b.output.end(&exit)
	default:
	}
}

func (s *server) closeContainer(b *box, c *sandbox.Container) {
	if c != nil {
		s.report(c.Close())
	}
	if b.template != nil {
		s.report(b.template.Close())
		b.template = nil
	}
}

// rest ends a sandbox's processes, if it has any, and leaves it in the state that alter gives it.
func (s *server) rest(b *box, alter func()) {
	s.closeContainer(b, b.container)
	s.change(b, func() {
		b.container, b.counted = nil, false
		alter()
	})
	b.output.end(b.ExitCode)
}

func (s *server) lose(b *box, cause error) {
	s.rest(b, func() { b.State, b.Error = client.Lost, cause.Error() })
	s.log.Printf("sandbox %s is lost: %v", b.label(), cause)
}

func (s *server) freeze(ctx context.Context, t target, _ nothing) (client.Sandbox, error) {
	return s.shift(ctx, t, "freeze", client.Running, client.Frozen, (*sandbox.Container).Freeze)
}

func (s *server) thaw(ctx context.Context, t target, _ nothing) (client.Sandbox, error) {
	return s.shift(ctx, t, "thaw", client.Frozen, client.Running, (*sandbox.Container).Thaw)
}

func (s *server) shift(ctx context.Context, t target, verb string, from, to client.State, do func(*sandbox.Container) error) (client.Sandbox, error) {
	b, err := s.take(ctx, t.sandbox, verb, from)
	if err != nil {
		return client.Sandbox{}, err
	}
	defer b.release()
	if err := do(b.container); err != nil {
		return client.Sandbox{}, err
	}
	return s.change(b, func() { b.State = to }), nil
}

func (s *server) stop(ctx context.Context, t target, _ nothing) (client.Sandbox, error) {
	b, err := s.take(ctx, t.sandbox, "stop", client.Running)
	if err != nil {
		return client.Sandbox{}, err
	}
	defer b.release()
	// The last snapshot ends the processes even if it fails. A live one first shows, harmlessly, that it will not.
	rehearsal, err := b.container.Snapshot(ctx)
	if err == nil {
		_, err = rehearsal.Wait(ctx)
		s.report(rehearsal.Close())
	}
	if err != nil {
		return client.Sandbox{}, fmt.Errorf("%s was not stopped, and runs on: %w", b.label(), err)
	}
	if err := s.halt(b); err != nil {
		return client.Sandbox{}, err
	}
	if err = s.save(b, b.named(stopName)); err == nil {
		err = s.syncJournal()
	}
	if err != nil {
		return client.Sandbox{}, fmt.Errorf("%s is stopped and can be forked, but is not on disk until a shutdown succeeds in writing it: %w", b.label(), err)
	}
	return b.Sandbox, nil
}

// halt replaces a sandbox's processes by its last snapshot.
func (s *server) halt(b *box) error {
	began := time.Now()
	handle, err := b.container.Stop(context.Background())
	if err != nil {
		s.lose(b, fmt.Errorf("its last snapshot failed: %w", err))
		return err
	}
	last, previous := newSnapshot(b, stopName, handle), b.named(stopName)
	s.settle(b, last, "stop", began)
	s.rest(b, func() { b.State, b.snapshots = client.Stopped, append(without(b.snapshots, previous), last) })
	if previous != nil {
		s.report(s.free(previous))
	}
	return nil
}

func (s *server) start(ctx context.Context, t target, _ nothing) (client.Sandbox, error) {
	b, err := s.take(ctx, t.sandbox, "start", client.Stopped)
	if err != nil {
		return client.Sandbox{}, err
	}
	defer b.release()
	return s.goBack(ctx, b, stopName)
}

func (s *server) rollback(ctx context.Context, t target, request wire.Rollback) (client.Sandbox, error) {
	if request.Snapshot == "" {
		return client.Sandbox{}, refuse(client.Invalid, "snapshot is missing: name the one to go back to")
	}
	b, err := s.take(ctx, t.sandbox, "roll back")
	if err != nil {
		return client.Sandbox{}, err
	}
	defer b.release()
	return s.goBack(ctx, b, request.Snapshot)
}

func (s *server) goBack(ctx context.Context, b *box, ref string) (client.Sandbox, error) {
	source, err := s.open(ctx, b, ref)
	if err != nil {
		return client.Sandbox{}, err
	}
	defer func() { s.report(source.Close()) }()
	if _, err := source.Wait(ctx); err != nil {
		return client.Sandbox{}, err
	}
	if err := s.count(b); err != nil {
		return client.Sandbox{}, err
	}
	// The old processes go first, since on the host's network they hold the ports that the new ones need.
	s.closeContainer(b, b.container)
	c, err := s.restore(ctx, b, source)
	switch {
	case err == nil:
		return s.run(b, c), nil
	case b.container != nil:
		s.lose(b, fmt.Errorf("a rollback failed: %w", err))
	default:
		s.rest(b, func() {})
	}
	return client.Sandbox{}, err
}

// count holds a place among the running for a sandbox.
func (s *server) count(b *box) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !b.counted {
		err = s.checkRoom(1)
		b.counted = err == nil
	}
	return err
}

func (s *server) delete(ctx context.Context, t target, _ nothing) (nothing, error) {
	b, err := s.take(ctx, t.sandbox, "delete")
	if err != nil {
		return nothing{}, err
	}
	defer b.release()
	return nothing{}, s.remove(b)
}

func (s *server) remove(b *box) error {
	snapshots := b.snapshots
	s.rest(b, func() { s.forget(b) })
	b.output.drop()
	var errs []error
	for _, snap := range snapshots {
		errs = append(errs, s.free(snap))
	}
	return errors.Join(errs...)
}

func (s *server) clean(ctx context.Context, _ target, _ nothing) ([]client.Sandbox, error) {
	removed := []client.Sandbox{}
	for _, seen := range s.survey() {
		if seen.State != client.Stopped && seen.State != client.Lost {
			continue
		}
		b, err := s.take(ctx, seen.ID, "clean", client.Stopped, client.Lost)
		if ctx.Err() != nil && err != nil {
			return nil, err
		} else if err != nil {
			continue // it has been started or deleted meanwhile
		}
		removed, err = append(removed, b.Sandbox), s.remove(b)
		if b.release(); err != nil {
			return nil, err
		}
	}
	return removed, nil
}
