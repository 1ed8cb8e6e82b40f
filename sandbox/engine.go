//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/lfbatch/lfbatch/memfile"
	"github.com/lfbatch/lfbatch/sandbox/internal/cgroup"
	"github.com/lfbatch/lfbatch/sandbox/internal/overlay"
	"github.com/lfbatch/lfbatch/sandbox/internal/procfs"
	"github.com/lfbatch/lfbatch/sandbox/internal/store"
)

// Engine makes containers and snapshots. Its methods, and theirs, are safe for concurrent use.
type Engine struct {
	state   store.State
	run     *store.Run
	scratch scratch
	cgroup  cgroup.Group
	tool    *tool
	layers  *overlay.Pool
	pages   *memfile.Pool
	host    func() (string, error) // the bottom layer of `image: host`
	lastID  atomic.Int64
	// unsupervised leaves memory files bare, for the test that shows what the supervisor is for.
	unsupervised bool
	saver        saver

	// chores is clean-up that nobody waits for. Its limit keeps the backlog, and what that holds, small.
	chores errgroup.Group
	spares spares
	undo   undoList

	mu   sync.Mutex
	live map[*Container]bool // nil once the engine is closed
}

const maxChores = 8

// cgroupRecord names the file in a scratch folder that tells a sweep which cgroup to remove.
const cgroupRecord = "cgroup.json"

// Open starts an engine. The first time after a boot, it proves by a real fork that CRIU works.
func Open(ctx context.Context, options Options) (*Engine, error) {
	e, err := open(ctx, options)
	if err != nil {
		return nil, err
	}
	if !e.tool.proven {
		if err := e.probe(ctx); err != nil {
			err = fmt.Errorf("this machine cannot fork with CRIU %s: %w\n%s", e.tool.version, err, fixRemedy)
			return nil, errors.Join(err, e.Close())
		}
	}
	return e, nil
}

func open(ctx context.Context, options Options) (_ *Engine, err error) {
	if !isolated.Load() {
		return nil, errors.New("sandbox.Isolate must be called first")
	}
	e := &Engine{live: map[*Container]bool{}}
	e.spares.ready = map[restorerKind][]func() (*restorer, error){}
	e.chores.SetLimit(maxChores)
	defer e.undo.runIfFailed(&err)
	if e.state, err = openState(options); err != nil {
		return nil, err
	}
	// What cannot be swept now does not hinder this run, and `gc` reports it.
	_, _ = sweep(e.state)
	if e.run, err = e.state.NewRun(); err != nil {
		return nil, err
	}
	e.undo.add(e.run.Close)
	if err := e.createCgroup(); err != nil {
		return nil, err
	}
	e.scratch = scratch(e.run.Dir)
	if err := e.scratch.create(ctx, &e.undo); err != nil {
		return nil, fmt.Errorf("set up the scratch folder %s: %w", e.run.Dir, err)
	}
	e.layers, e.pages = overlay.NewPool(e.scratch.path(layersDir)), memfile.NewPool(e.scratch.path(pagesDir))
	e.host = sync.OnceValues(func() (string, error) { return overlay.MountHost(e.scratch.path(containersDir)) })
	if e.tool, err = openTool(ctx, e.state); err != nil {
		return nil, err
	}
	e.undo.add(e.tool.close)
	e.undo.add(e.spares.close)
	return e, nil
}

func openState(options Options) (store.State, error) {
	return store.Open(cmp.Or(options.StateDir, DefaultStateDir))
}

func (e *Engine) createCgroup() error {
	home, err := cgroup.Home()
	if err != nil {
		return err
	}
	e.cgroup = home.Child(cgroupName(e.run))
	record, err := json.Marshal(e.cgroup)
	if err == nil {
		err = os.WriteFile(filepath.Join(e.run.Dir, cgroupRecord), record, 0o600)
	}
	if err == nil {
		err = e.cgroup.Create()
	}
	if err != nil {
		return err
	}
	e.undo.add(func() error { return errors.Join(e.cgroup.Kill(), e.cgroup.Remove()) })
	return e.cgroup.Delegate()
}

// Info describes the machine.
func (e *Engine) Info() Info {
	return Info{Kernel: kernelRelease(), CRIU: e.tool.version, Cgroup: e.cgroup.Version()}
}

func kernelRelease() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // it cannot fail
	return unix.ByteSliceToString(name.Release[:])
}

// Memory returns what all live containers and snapshots hold.
func (e *Engine) Memory() (int64, error) {
	containers, err := e.cgroup.Charge()
	snapshots, snapshotsErr := e.snapshotBytes()
	return containers + snapshots, errors.Join(err, snapshotsErr)
}

func (e *Engine) snapshotBytes() (int64, error) {
	var use unix.Statfs_t
	err := unix.Statfs(e.scratch.path(snapshotsDir), &use)
	return int64(use.Blocks-use.Bfree) * use.Bsize, err
}

// Available returns the memory that the machine, and the cgroups that this process is in, can still give.
func (e *Engine) Available() (int64, error) {
	machine, err := procfs.Available()
	return min(machine, e.cgroup.Headroom()), err
}

func (e *Engine) newID() string { return strconv.FormatInt(e.lastID.Add(1), 10) }

var errEngineClosed = errors.New("the engine has been closed")

func (e *Engine) track(c *Container) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.live == nil {
		return errEngineClosed
	}
	e.live[c] = true
	return nil
}

func (e *Engine) forget(c *Container) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.live, c)
}

// Close ends the containers that are left and frees everything. It also reports any clean-up that failed earlier.
func (e *Engine) Close() error {
	e.mu.Lock()
	left := slices.Collect(maps.Keys(e.live))
	e.live = nil
	e.mu.Unlock()
	var closing errgroup.Group
	closing.SetLimit(maxChores)
	for _, c := range left {
		closing.Go(c.Close)
	}
	return errors.Join(closing.Wait(), e.chores.Wait(), e.undo.run())
}

// undoList is the steps that take a set-up back.
type undoList struct{ steps []func() error }

func (u *undoList) add(step func() error) { u.steps = append(u.steps, step) }

func (u *undoList) addQuiet(step func()) {
	u.add(func() error {
		step()
		return nil
	})
}

func (u *undoList) run() error {
	var errs []error
	for _, step := range slices.Backward(u.steps) {
		errs = append(errs, step())
	}
	u.steps = nil
	return errors.Join(errs...)
}

func (u *undoList) runIfFailed(err *error) {
	if *err != nil {
		*err = errors.Join(*err, u.run())
	}
}
