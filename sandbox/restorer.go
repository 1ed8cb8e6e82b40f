//go:build linux

package sandbox

import (
	"context"
	"errors"
	"sync"

	"github.com/lfbatch/lfbatch/sandbox/internal/cgroup"
	"github.com/lfbatch/lfbatch/sandbox/internal/criu"
	"github.com/lfbatch/lfbatch/sandbox/internal/exact"
	"github.com/lfbatch/lfbatch/sandbox/internal/seccomp"
)

// restorer is a CRIU that waits in the cgroup and namespaces of a fork to be. Starting one is a third of a fork's
// work and does not depend on the snapshot, so the engine keeps a few ready.
type restorer struct {
	cgroup     cgroup.Group
	worker     *criu.Worker
	supervisor *exact.Supervisor
	listener   *seccomp.Listener // nil for a restore that copies
}

// restorerKind is what a spare restorer must have in common with its fork.
type restorerKind struct{ hostNetwork, copyRestore bool }

func (t *Template) restorerKind() restorerKind { return restorerKind{t.hostNetwork, t.copyRestore} }

func (e *Engine) newRestorer(ctx context.Context, kind restorerKind, limits Limits, zombies map[int]int) (_ *restorer, err error) {
	r := &restorer{supervisor: &exact.Supervisor{Zombies: zombies}}
	if r.cgroup, err = e.newCgroup(limits); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, r.discard())
		}
	}()
	h, cgroupDir, err := newLauncher(r.cgroup, kind.hostNetwork)
	if err != nil {
		return nil, err
	}
	defer cgroupDir.Close()
	e.tool.enter(h)
	// The restored processes inherit CRIU's filter, listener and all. Their policy comes back with the image.
	if !kind.copyRestore {
		notifyOn(h, r.supervisor.Rules())
	}
	if r.worker, err = criu.Start(h, e.tool.command); err == nil && !kind.copyRestore {
		r.listener, err = takeListener(ctx, h)
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

// discard frees a restorer that no container has taken over.
func (r *restorer) discard() error {
	if r.worker != nil {
		r.worker.Close()
	}
	if r.listener != nil {
		r.listener.Close()
	}
	return r.cgroup.Remove()
}

// sparesPerKind lets one restorer start while another is in use.
const sparesPerKind = 2

// spares holds restorers, oldest first. Each is a function that waits until it has been started.
type spares struct {
	mu     sync.Mutex
	ready  map[restorerKind][]func() (*restorer, error)
	closed bool
}

// stockSpares starts restorers in the background until there are enough.
func (e *Engine) stockSpares(kind restorerKind) {
	e.spares.mu.Lock()
	defer e.spares.mu.Unlock()
	for !e.spares.closed && len(e.spares.ready[kind]) < sparesPerKind {
		spare := sync.OnceValues(func() (*restorer, error) { return e.newRestorer(context.Background(), kind, Limits{}, nil) })
		e.spares.ready[kind] = append(e.spares.ready[kind], spare)
		go spare() //nolint:errcheck // whoever takes it gets the error
	}
}

// takeRestorer returns a spare if one fits, and else starts one.
func (e *Engine) takeRestorer(ctx context.Context, im *image, limits Limits) (*restorer, error) {
	kind := im.template.restorerKind()
	var spare func() (*restorer, error)
	e.spares.mu.Lock()
	if waiting := e.spares.ready[kind]; len(waiting) > 0 && limits.Pids == 0 && limits.CPUs == 0 && len(im.zombies) == 0 {
		spare, e.spares.ready[kind] = waiting[0], waiting[1:]
	}
	e.spares.mu.Unlock()
	if spare != nil {
		return spare()
	}
	return e.newRestorer(ctx, kind, limits, im.zombies)
}

func (s *spares) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var errs []error
	for kind, waiting := range s.ready {
		for _, spare := range waiting {
			if r, err := spare(); err == nil {
				errs = append(errs, r.discard())
			}
		}
		delete(s.ready, kind)
	}
	s.closed = true
	return errors.Join(errs...)
}
