//go:build linux

package server

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lfbatch/lfbatch/sandbox"
	"github.com/lfbatch/lfbatch/sandbox/client"
)

// stopName names the snapshot from a sandbox's latest stop.
const stopName = "stop"

type snapshot struct {
	// The mutex guards the description until settled is closed. It does not change after that.
	client.Snapshot
	settled chan struct{}
	// handle is nil until a snapshot from before a restart is used. The sandbox's turn guards it.
	handle *sandbox.Snapshot
	// save is its id on disk, or empty. Changing it takes both the turn and the mutex.
	save string
}

func newSnapshot(b *box, name string, handle *sandbox.Snapshot) *snapshot {
	return &snapshot{
		Snapshot: client.Snapshot{ID: newID(), Name: name, Sandbox: b.ID, State: client.Writing, Created: time.Now().UTC()},
		handle:   handle, settled: make(chan struct{}),
	}
}

func without(snapshots []*snapshot, unwanted *snapshot) []*snapshot {
	return slices.DeleteFunc(slices.Clone(snapshots), func(snap *snapshot) bool { return snap == unwanted })
}

func (b *box) named(name string) *snapshot {
	for _, snap := range b.snapshots {
		if name != "" && snap.Name == name {
			return snap
		}
	}
	return nil
}

func (b *box) findSnapshot(ref string) (*snapshot, error) {
	if snap := b.named(ref); snap != nil {
		return snap, nil
	}
	var ids []string
	byID := map[string]*snapshot{}
	for _, snap := range b.snapshots {
		ids, byID[snap.ID] = append(ids, snap.ID), snap
	}
	id, err := byPrefix("snapshot", ref, ids, "`lfbatch sandbox snapshots "+b.label()+"` shows them")
	return byID[id], err
}

// await waits until a snapshot is written, and notes what that cost.
func (s *server) await(b *box, handle *sandbox.Snapshot, operation string, began time.Time) (*client.Cost, error) {
	stats, err := handle.Wait(context.Background())
	if err != nil {
		return nil, err
	}
	cost := &client.Cost{PauseMS: milliseconds(stats.Pause), SnapshotMS: milliseconds(stats.Elapsed), Pages: stats.Pages, Bytes: stats.Bytes}
	s.time(b, operation, began, cost)
	return cost, nil
}

func (s *server) settle(b *box, snap *snapshot, operation string, began time.Time) {
	cost, err := s.await(b, snap.handle, operation, began)
	s.mu.Lock()
	defer s.mu.Unlock()
	if snap.State, snap.Cost = client.Ready, cost; err != nil {
		snap.State, snap.Error = client.Failed, err.Error()
	}
	close(snap.settled)
}

func (s *server) snapshot(ctx context.Context, t target, request client.SnapshotRequest) (client.Snapshot, error) {
	if err := checkName(request.Name); err != nil {
		return client.Snapshot{}, err
	}
	b, err := s.take(ctx, t.sandbox, "snapshot", client.Running)
	if err != nil {
		return client.Snapshot{}, err
	}
	defer b.release()
	if request.Name == stopName || b.named(request.Name) != nil {
		return client.Snapshot{}, refuse(client.NameInUse, "%s has a snapshot named %s, or keeps that name for one: choose another", b.label(), request.Name)
	}
	began := time.Now()
	handle, err := b.container.Snapshot(ctx)
	if err != nil {
		return client.Snapshot{}, err
	}
	snap := newSnapshot(b, request.Name, handle)
	s.background.Go(func() { s.settle(b, snap, "snapshot", began) })
	if !request.NoWait {
		<-snap.settled
		_, err = handle.Wait(ctx)
	}
	// A client that has hung up would never learn of it.
	if err = errors.Join(err, ctx.Err()); err != nil {
		return client.Snapshot{}, errors.Join(err, handle.Close())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	b.snapshots = append(b.snapshots, snap)
	return snap.Snapshot, nil
}

func (s *server) listSnapshots(_ context.Context, t target, _ nothing) ([]client.Snapshot, error) {
	b, err := s.find(t.sandbox)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	list := []client.Snapshot{}
	for _, snap := range b.snapshots {
		list = append(list, snap.Snapshot)
	}
	return list, nil
}

func (s *server) deleteSnapshot(ctx context.Context, t target, _ nothing) (nothing, error) {
	b, err := s.take(ctx, t.sandbox, "delete a snapshot of")
	if err != nil {
		return nothing{}, err
	}
	defer b.release()
	snap, err := b.findSnapshot(t.snapshot)
	if err != nil {
		return nothing{}, err
	}
	if b.State == client.Stopped && snap.Name == stopName {
		return nothing{}, refuse(client.WrongState, "that snapshot is all there is of %s, which is stopped: delete the sandbox instead", b.label())
	}
	s.change(b, func() { b.snapshots = without(b.snapshots, snap) })
	return nothing{}, s.free(snap)
}

// open returns a new handle on a snapshot, which it reads from disk if need be.
func (s *server) open(ctx context.Context, b *box, ref string) (*sandbox.Snapshot, error) {
	snap, err := b.findSnapshot(ref)
	if err != nil {
		return nil, err
	}
	if snap.handle == nil {
		began := time.Now()
		if snap.handle, err = s.engine.Load(ctx, snap.save); err != nil {
			return nil, err
		}
		s.time(b, "load", began, nil)
	}
	return snap.handle.Retain(), nil
}

func (s *server) save(b *box, snap *snapshot) error {
	if snap.save != "" {
		return nil
	}
	began := time.Now()
	id, err := s.engine.Save(context.Background(), snap.handle)
	if err != nil {
		return err
	}
	s.time(b, "save", began, nil)
	s.change(b, func() { snap.save = id })
	return nil
}

func (s *server) free(snap *snapshot) (err error) {
	if snap.handle != nil {
		err = snap.handle.Close()
	}
	if snap.save != "" {
		if discardErr := s.engine.Discard(snap.save); !errors.Is(discardErr, sandbox.ErrNotSaved) {
			err = errors.Join(err, discardErr)
		}
	}
	return err
}
