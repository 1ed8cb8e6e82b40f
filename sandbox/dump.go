//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lfbatch/lfbatch/memfile"
	"github.com/lfbatch/lfbatch/sandbox/internal/criu"
	"github.com/lfbatch/lfbatch/sandbox/internal/fsutil"
	"github.com/lfbatch/lfbatch/sandbox/internal/initd"
	"github.com/lfbatch/lfbatch/sandbox/internal/live"
	"github.com/lfbatch/lfbatch/sandbox/internal/overlay"
	"github.com/lfbatch/lfbatch/sandbox/internal/procfs"
	"github.com/lfbatch/lfbatch/sandbox/internal/script"
)

// dump is one snapshot while it is being taken.
type dump struct {
	*Container
	image *image
	// runsOn says that the container outlives the snapshot. resumed is then called when it runs again.
	runsOn  bool
	resumed func()

	began, frozen time.Time
	tree          map[int]procfs.Process
	hidden        map[int]bool
	cut           *overlay.Cut
	rewrite       *memfile.Rewrite
	connect       func() error // lets packets through again
	// holds keep the engine from changing the container.
	holds undoList
}

// hidesPages says that the engine, and not CRIU, copies the pages, and does so after the container has resumed.
func (d *dump) hidesPages() bool { return d.runsOn && !d.template.copyRestore }

// take fills in the image.
func (d *dump) take(ctx context.Context) (err error) {
	defer func() {
		err = errors.Join(err, d.holds.run())
		if d.rewrite != nil {
			err = errors.Join(err, d.rewrite.Close())
		}
	}()
	restoreLimits, err := d.makeHeadroom()
	defer restoreLimits()
	if err != nil {
		return err
	}
	release, err := d.init.Hold(ctx)
	if err != nil {
		return err
	}
	d.holds.addQuiet(release)
	if err := d.holdTerminals(); err != nil {
		return err
	}
	if d.listener != nil {
		d.holds.addQuiet(d.listener.Hold())
	}
	if err := d.runCRIU(ctx); err != nil {
		return errors.Join(err, d.cgroup.Thaw())
	}
	switch {
	case d.hidesPages():
		err = d.capturePages(ctx)
	case d.runsOn:
		d.resume()
	default:
		d.image.stats.Pause = time.Since(d.frozen)
		d.endProcesses()
		d.image.files, err = d.cut.Move()
	}
	if err != nil {
		return err
	}
	return d.finish()
}

func (d *dump) resume() {
	d.image.stats.Pause = time.Since(d.frozen)
	_ = d.holds.run() // only connect could fail, and that has been done
	d.resumed()
}

func (d *dump) runCRIU(ctx context.Context) error {
	h := script.NewHelper()
	h.Must("enter the container's namespaces", unix.SYS_SETNS, h.Must("open the container's init", unix.SYS_PIDFD_OPEN, d.initPid, 0), ownNamespaces(d.template.hostNetwork))
	d.engine.tool.enter(h)
	if d.hidesPages() {
		processes, err := d.processes()
		if err != nil {
			return err
		}
		d.hidden = live.HidePages(h, processes, d.initPid)
	}
	worker, err := criu.Start(h, d.engine.tool.command)
	if err != nil {
		return err
	}
	defer worker.Close()
	request := criu.Dump{
		Images: d.image.path(imagesName), Work: d.dir, Pid: d.initPid, LeaveRunning: d.runsOn,
		External: d.externalMounts(), WatchRoots: d.watchRoots(),
	}
	err = worker.Dump(ctx, request, func(moment string, _ int) error {
		switch moment {
		case criu.Freezing:
			d.frozen = time.Now()
			return d.freezeSettled(ctx)
		case criu.Seized:
			return errors.Join(d.cgroup.Thaw(), d.holdPackets())
		case criu.Dumped:
			return d.whileFrozen()
		}
		return nil
	})
	if err != nil && ctx.Err() != nil || errors.Is(err, criu.ErrGone) {
		// A process that CRIU has left half way may have CRIU's code in place of its own.
		d.fail(cmp.Or(context.Cause(ctx), err))
	}
	return err
}

func (d *dump) holdPackets() error {
	if !procfs.HasTCP(d.initPid) {
		return nil
	}
	undo, err := d.cgroup.DropPackets()
	if err == nil {
		d.connect = undo
		d.holds.add(undo)
	}
	return err
}

// watchRoots lists where a watched file may be, the large and unlikely places last.
func (d *dump) watchRoots() []string {
	entries, _ := fs.ReadDir(d.root, ".")
	roots := []string{shmPath}
	for _, entry := range entries {
		if entry.IsDir() && !slices.Contains([]string{"proc", "sys", "dev", "usr"}, entry.Name()) {
			roots = append(roots, "/"+entry.Name())
		}
	}
	return append(roots, "/usr")
}

// whileFrozen takes everything that must be from the same instant as CRIU's image.
func (d *dump) whileFrozen() (err error) {
	images := d.image.path(imagesName)
	d.image.init = d.init.State()
	if d.runsOn && d.onFrozen != nil {
		d.onFrozen()
	}
	if d.tree, err = d.processes(); err != nil {
		return err
	}
	facts, err := criu.Adapt(images, criu.Adaptation{
		Drained:       initd.IsOutput,
		Replaced:      func(path string) bool { return strings.HasPrefix(path, initd.Dir+"/") },
		Supervised:    !d.template.copyRestore,
		SharedNetwork: d.template.hostNetwork,
	})
	if err != nil {
		return err
	}
	if err := d.checkRestorable(facts); err != nil {
		return err
	}
	d.image.zombies = facts.Zombies
	if !d.template.copyRestore {
		if err := d.openRewrite(images); err != nil {
			return err
		}
	}
	if err := (&fsutil.Copier{}).Tree(d.image.path(shmName), d.path(shmName)); err != nil {
		return fmt.Errorf("copy %s: %w", shmPath, err)
	}
	if d.cut, err = d.upper.Cut(d.root, facts.Writable); err == nil && d.runsOn {
		d.image.files, err = d.cut.Copy()
	}
	if err != nil {
		return fmt.Errorf("keep the container's files: %w", err)
	}
	if d.runsOn && d.connect != nil {
		if err := d.connect(); err != nil {
			return err
		}
	}
	if d.hidesPages() {
		// When CRIU lets go, the processes pass from its stop into this one without running an instruction.
		return d.cgroup.Freeze()
	}
	return nil
}

// checkRestorable finds what CRIU dumps without complaint, and then drops or cannot restore.
func (d *dump) checkRestorable(facts criu.Facts) error {
	for _, inode := range facts.UDP {
		if procfs.HasDatagrams(d.initPid, inode) {
			return blameHolder(d.tree, socketName(inode), obstacle{"a UDP socket with unread datagrams", readRemedy})
		}
	}
	for _, p := range d.tree {
		if procfs.RunsFromMemfd(p.Pid) {
			return obstacle{"its program in a memfd", "start it from a file"}.in(p)
		}
	}
	return nil
}

func (d *dump) openRewrite(images string) (err error) {
	if d.rewrite, err = d.engine.pages.Open(images); err != nil {
		return err
	}
	for _, p := range d.rewrite.Processes {
		p.OpenLibraries(func(r memfile.Range) *os.File {
			f, _ := os.Open(fmt.Sprintf("/proc/%d/map_files/%x-%x", d.tree[p.Pid].Pid, r.Start, r.End))
			return f // without it, the library's pages are merely not shared
		})
	}
	return nil
}

func (d *dump) capturePages(ctx context.Context) error {
	source := live.Source{Rewrite: d.rewrite, Processes: d.tree, Hidden: d.hidden, Thaw: d.cgroup.Thaw, Resumed: d.resume}
	if d.checkpoint != nil {
		source.Previous = d.checkpoint.Value.memory
	}
	return source.Capture(ctx)
}

func (d *dump) finish() (err error) {
	im := d.image
	if squashed, err := im.files.Squash(); squashed != nil {
		im.files = squashed
	} else {
		return fmt.Errorf("merge layers: %w", err)
	}
	if d.rewrite != nil {
		var stats memfile.Stats
		if im.memory, stats, err = d.rewrite.Finish(); err != nil {
			return err
		}
		im.stats.Pages, im.stats.Bytes, im.stats.Rebased = stats.Pages, stats.Bytes, stats.Rebased
	}
	// A last snapshot is about to be forked. Most checkpoints never are, and leave this to their first fork.
	if im.memory != nil && !d.runsOn {
		if err := im.memory.Complete(); err != nil {
			return err
		}
	}
	err = fsutil.Walk(im.dir, func(path string, stat *unix.Stat_t) error {
		im.stats.Bytes += stat.Blocks * 512
		if im.memory == nil && strings.HasPrefix(path, imagesName+"/pages-") {
			im.stats.Pages += stat.Blocks * 512 / int64(os.Getpagesize())
		}
		return nil
	})
	if err == nil && im.memory != nil {
		err = im.memory.Link(im.path(memName))
	}
	im.stats.Elapsed = time.Since(d.began)
	return err
}
