//go:build linux

package server

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/lfbatch/lfbatch/sandbox"
	"github.com/lfbatch/lfbatch/sandbox/client"
)

// view is a sandbox as it was at one instant.
type view struct {
	client.Sandbox
	container *sandbox.Container
	snapshots int
}

// view needs the mutex.
func (b *box) view() view { return view{b.Sandbox, b.container, len(b.snapshots)} }

// survey returns the tree at one instant, oldest first, with the deleted sandboxes that it still has.
func (s *server) survey() (views []view) {
	s.mu.Lock()
	for _, b := range s.boxes {
		if b.State != unborn {
			views = append(views, b.view())
		}
	}
	s.mu.Unlock()
	slices.SortFunc(views, func(a, b view) int { return cmp.Or(a.Created.Compare(b.Created), strings.Compare(a.ID, b.ID)) })
	return views
}

// measured leaves out what cannot be read, as when the container is just ending.
func (v view) measured() client.Sandbox {
	if v.container == nil {
		return v.Sandbox
	}
	usage, usageErr := v.container.Usage()
	processes, err := v.container.Processes()
	if errors.Join(usageErr, err, v.container.Err()) == nil {
		v.Memory, v.Processes = &usage.Memory, &processes
	}
	return v.Sandbox
}

func (s *server) list(context.Context, target, nothing) ([]client.Sandbox, error) {
	list := []client.Sandbox{}
	for _, v := range s.survey() {
		if v.State != client.Deleted {
			list = append(list, v.measured())
		}
	}
	return list, nil
}

func (s *server) tree(context.Context, target, nothing) ([]client.Sandbox, error) {
	children := map[string][]view{}
	for _, v := range s.survey() {
		children[v.Parent] = append(children[v.Parent], v)
	}
	list := []client.Sandbox{}
	var descend func(parent string)
	descend = func(parent string) {
		for _, v := range children[parent] {
			list = append(list, v.measured())
			// A deleted sandbox may be there only for forks that are still being made.
			if descend(v.ID); v.State == client.Deleted && list[len(list)-1].ID == v.ID {
				list = list[:len(list)-1]
			}
		}
	}
	descend("")
	return list, nil
}

func (s *server) look(ref string) (view, []client.Timing, error) {
	b, err := s.find(ref)
	if err != nil {
		return view{}, nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return b.view(), append([]client.Timing{}, b.timings...), nil
}

func (s *server) get(_ context.Context, t target, _ nothing) (client.Sandbox, error) {
	v, _, err := s.look(t.sandbox)
	return v.measured(), err
}

func (s *server) stats(ctx context.Context, t target, _ nothing) (client.Stats, error) {
	// Walking the container's files needs it to stay.
	b, err := s.take(ctx, t.sandbox, "measure")
	if err != nil {
		return client.Stats{}, err
	}
	defer b.release()
	v, timings, err := s.look(b.ID)
	stats := client.Stats{Sandbox: v.measured(), Timings: timings}
	if v.container == nil {
		return stats, err
	}
	usage, usageErr := v.container.Usage()
	footprint, err := v.container.Footprint()
	stats.Usage = &client.Usage{
		Peak: usage.Peak, Kernel: usage.Kernel, Anon: usage.Anon, Shared: footprint.Shared, Disk: footprint.Disk, CPUMS: milliseconds(usage.CPU),
	}
	return stats, errors.Join(usageErr, err)
}

func (s *server) status(context.Context, target, nothing) (client.Status, error) {
	states, snapshots := map[client.State]int{}, 0
	for _, v := range s.survey() {
		states[v.State]++
		snapshots += v.snapshots
	}
	info := s.engine.Info()
	memory, memoryErr := s.engine.Memory()
	available, err := s.engine.Available()
	return client.Status{
		Version: s.options.Version, Kernel: info.Kernel, CRIU: info.CRIU, Cgroup: info.Cgroup, Started: s.started.UTC(),
		Running: states[client.Running], Frozen: states[client.Frozen], Stopped: states[client.Stopped], Lost: states[client.Lost],
		MaxSandboxes: s.options.MaxSandboxes, Snapshots: snapshots, Memory: memory, Available: available,
	}, errors.Join(memoryErr, err)
}
