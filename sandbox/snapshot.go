//go:build linux

package sandbox

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/lfbatch/lfbatch/memfile"
	"github.com/lfbatch/lfbatch/sandbox/internal/initd"
	"github.com/lfbatch/lfbatch/sandbox/internal/overlay"
	"github.com/lfbatch/lfbatch/sandbox/internal/store"
)

// Snapshot is a handle on the processes, memory and files of a container at one instant.
type Snapshot struct {
	engine *Engine
	shared *store.Shared[*image]
	mu     sync.Mutex
	closed bool
}

// image is what a snapshot holds. Its other fields are valid once written is closed, and failure is nil.
type image struct {
	template *Template
	dir      string
	written  chan struct{}
	failure  error

	stats  SnapshotStats
	init   initd.State
	files  *overlay.Stack
	memory *memfile.Memory // nil under CopyRestore
	// zombies has the exit codes that CRIU would restore wrongly, by pid.
	zombies map[int]int
}

func (im *image) path(name string) string { return filepath.Join(im.dir, name) }

// newImage returns an image with one holder, who must close written.
func (e *Engine) newImage(template *Template) (*store.Shared[*image], error) {
	im := &image{template: template, dir: e.scratch.path(snapshotsDir, e.newID()), written: make(chan struct{})}
	shared := store.Share(im, im.free)
	if err := errors.Join(os.Mkdir(im.dir, 0o700), os.Mkdir(im.path(imagesName), 0o700), os.Mkdir(im.path(memName), 0o700)); err != nil {
		return nil, errors.Join(err, shared.Release())
	}
	return shared, nil
}

func (im *image) free() error {
	errs := []error{os.RemoveAll(im.dir)}
	if im.memory != nil {
		errs = append(errs, im.memory.Release())
	}
	if im.files != nil {
		errs = append(errs, im.files.Release())
	}
	im.memory, im.files = nil, nil
	return errors.Join(errs...)
}

func (e *Engine) newHandle(shared *store.Shared[*image]) *Snapshot {
	return &Snapshot{engine: e, shared: shared.Retain()}
}

// Wait returns once the snapshot can be forked, or has failed.
func (s *Snapshot) Wait(ctx context.Context) (SnapshotStats, error) {
	im := s.shared.Value
	select {
	case <-im.written:
	case <-ctx.Done():
	}
	select {
	case <-im.written:
		return im.stats, im.failure
	default:
		return SnapshotStats{}, ctx.Err()
	}
}

var errSnapshotClosed = errors.New("the snapshot has been closed")

// ready waits until the snapshot can be restored, and returns a hold on it.
func (s *Snapshot) ready(ctx context.Context) (*store.Shared[*image], error) {
	held := s.Retain()
	if held.closed {
		return nil, errSnapshotClosed
	}
	_, err := held.Wait(ctx)
	if im := held.shared.Value; err == nil && im.memory != nil {
		err = im.memory.Complete()
	}
	if err != nil {
		return nil, errors.Join(err, held.Close())
	}
	return held.shared, nil
}

// Retain returns another handle, which must be closed too.
func (s *Snapshot) Retain() *Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return &Snapshot{engine: s.engine, shared: s.shared, closed: true}
	}
	return s.engine.newHandle(s.shared)
}

// Close lets go of the handle. The snapshot is freed when no handle and no fork of it is left.
func (s *Snapshot) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	return s.shared.Release()
}
