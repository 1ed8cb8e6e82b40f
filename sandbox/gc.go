//go:build linux

package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/lfbatch/lfbatch/sandbox/internal/cgroup"
	"github.com/lfbatch/lfbatch/sandbox/internal/fsutil"
	"github.com/lfbatch/lfbatch/sandbox/internal/store"
)

// ErrInUse says that GC left the caches alone, because a run is going on.
var ErrInUse = errors.New("a run is using the state folder, so its images, set-ups and saved snapshots were kept")

// GC removes what dead runs left behind, and all cached images, set-ups and saved snapshots. CRIU stays. It needs no
// Isolate.
func GC(ctx context.Context, options Options) ([]Freed, error) {
	if os.Geteuid() != 0 {
		return nil, errNotRoot
	}
	state, err := openState(options)
	if err != nil {
		return nil, err
	}
	freed, err := sweep(state)
	if err != nil {
		return freed, err
	}
	lock, err := state.Exclude()
	if errors.Is(err, store.ErrBusy) {
		return freed, ErrInUse
	} else if err != nil {
		return freed, err
	}
	defer lock.Close()
	// Those that build on others go first.
	for _, cache := range [][2]string{{store.Saves, "saved snapshot"}, {store.SavedLayers, "saved files"}, {store.Setups, "set-up"}, {store.Images, "images"}} {
		entries, _ := os.ReadDir(state.Path(cache[0]))
		for _, entry := range entries {
			size, err := discard(state, state.Path(cache[0], entry.Name()))
			if err = errors.Join(err, ctx.Err()); err != nil {
				return freed, err
			}
			freed = append(freed, Freed{Kind: cache[1], Name: entry.Name(), Bytes: size})
		}
	}
	return freed, nil
}

// discard first moves a cache entry to where a sweep looks, so that one half removed is never taken for whole.
func discard(state store.State, path string) (int64, error) {
	size := unsharedSize(path)
	doomed := state.Path(store.Runs, store.NewID())
	if err := os.Rename(path, doomed); err != nil {
		return 0, err
	}
	return size, os.RemoveAll(doomed)
}

// sweep removes the cgroups and layers of engines that were killed. Their processes and mounts ended with them.
func sweep(state store.State) ([]Freed, error) {
	dead, err := state.DeadRuns()
	errs := []error{err}
	var freed []Freed
	for _, run := range dead {
		if err := removeRecordedCgroup(run); err != nil {
			run.Abandon()
			errs = append(errs, err)
			continue
		}
		size, _ := fsutil.Size(run.Dir)
		freed, errs = append(freed, Freed{Kind: "dead run", Name: run.ID, Bytes: size}), append(errs, run.Close())
	}
	return freed, errors.Join(errs...)
}

func removeRecordedCgroup(run *store.Run) error {
	record, err := os.ReadFile(filepath.Join(run.Dir, cgroupRecord))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// A record that is missing or torn was never followed by a cgroup.
	var group cgroup.Group
	if json.Unmarshal(record, &group) == nil && filepath.Base(group.Unified) == cgroupName(run) {
		return group.Remove()
	}
	return nil
}

func cgroupName(run *store.Run) string { return "lfbatch-" + run.ID }
