//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/lfbatch/lfbatch/sandbox/internal/criu"
	"github.com/lfbatch/lfbatch/sandbox/internal/procfs"
)

// workloadError is an ErrWorkload that keeps its own words.
type workloadError struct{ error }

func (e workloadError) Unwrap() []error { return []error{e.error, ErrWorkload} }

// obstacle is something that a process holds and a fork cannot have.
type obstacle struct{ what, remedy string }

const (
	endRemedy   = "end that process before the snapshot, or start it in the forks"
	readRemedy  = "let it read them before the snapshot"
	closeRemedy = "close it before the snapshot and open it again in the fork, for example from the hook"
)

func (o obstacle) in(p procfs.Process) error {
	return workloadError{fmt.Errorf("cannot fork process %d (%s): it has %s; %s", p.Inner, p.Name, o.what, o.remedy)}
}

// explainDump says in plain words what kept a snapshot from being taken. The container is still running.
func (c *Container) explainDump(err error) error {
	if cause := c.Err(); cause != nil && !errors.Is(cause, errClosed) {
		if errors.Is(err, cause) {
			return err
		}
		return errors.Join(cause, err)
	}
	tree, _ := c.processes()
	var unsupported *criu.Unsupported
	var refusal *criu.Error
	// A short write leaves no errno in CRIU's log.
	var room unix.Statfs_t
	full := unix.Statfs(c.engine.scratch.path(snapshotsDir), &room) == nil && room.Bavail == 0
	switch {
	case errors.Is(err, unix.ENOSPC), errors.As(err, &refusal) && (refusal.Mentions("No space left") || full):
		usage, _ := c.cgroup.Usage()
		return fmt.Errorf("no room for a snapshot of %s of memory and its files: %w", humanize.IBytes(uint64(usage.Anon)), err)
	case errors.Is(err, criu.ErrUnreadEvents):
		return blameHolder(tree, "anon_inode:inotify", obstacle{"an inotify descriptor with unread events", readRemedy})
	case errors.As(err, &unsupported) && unsupported.What == criu.OutsideConnection:
		return blameHolder(tree, socketName(unsupported.Socket),
			obstacle{fmt.Sprintf("%s (%s)", unsupported.What, unsupported.Peer), closeRemedy})
	case unsupported != nil && unsupported.What == criu.OwnFilter:
		return obstacle{string(unsupported.What), "turn its sandbox off, or use `restore: copy`"}.in(tree[unsupported.Pid])
	case unsupported != nil && unsupported.What == criu.HighZombie:
		return obstacle{string(unsupported.What), "let it wait for that child first, or use `restore: shared`"}.in(tree[unsupported.Pid])
	case unsupported != nil:
		return obstacle{string(unsupported.What), endRemedy}.in(tree[unsupported.Pid])
	case refusal == nil || !refusal.Refused():
		return err
	}
	for _, pid := range slices.Sorted(maps.Keys(tree)) {
		if o, found := findObstacle(tree[pid], refusal); found {
			return o.in(tree[pid])
		}
	}
	return workloadError{fmt.Errorf("the container holds something that cannot be forked (close it or end its process first): %w", err)}
}

func socketName(inode uint32) string { return fmt.Sprintf("socket:[%d]", inode) }

func blameHolder(tree map[int]procfs.Process, target string, o obstacle) error {
	for _, pid := range slices.Sorted(maps.Keys(tree)) {
		if slices.Contains(slices.Collect(maps.Values(procfs.Descriptors(tree[pid].Pid))), target) {
			return o.in(tree[pid])
		}
	}
	return workloadError{fmt.Errorf("cannot fork a container that has %s; %s", o.what, o.remedy)}
}

// forkableKinds are the descriptors without a file that CRIU can restore.
var forkableKinds = []string{"[eventpoll]", "[eventfd]", "[signalfd]", "[timerfd]", "[pidfd]", "inotify", "[fanotify]"}

func findObstacle(p procfs.Process, refusal *criu.Error) (obstacle, bool) {
	if refusal.Mentions("Can't get rlimit") && !p.Root {
		return obstacle{"a user other than root, and lfbatch lacks CAP_SYS_RESOURCE here", "run it as root, or grant that capability"}, true
	}
	if p.Traced {
		return obstacle{"a debugger or tracer attached", "detach it before the snapshot"}, true
	}
	for fd, target := range procfs.Descriptors(p.Pid) {
		var stat unix.Stat_t
		if kind, anonymous := strings.CutPrefix(target, "anon_inode:"); anonymous && !slices.Contains(forkableKinds, kind) {
			return obstacle{"a descriptor of the kind " + kind, closeRemedy}, true
		} else if unix.Stat(fmt.Sprintf("/proc/%d/fd/%s", p.Pid, fd), &stat) == nil && foreignDevice(&stat) {
			return obstacle{"the device " + target + " open", closeRemedy}, true
		} else if stat.Mode&unix.S_IFMT == unix.S_IFSOCK && refusal.MentionsInode(stat.Ino) {
			return obstacle{"a socket that leads outside or is of a kind that cannot be restored (" + refusal.Log[0] + ")", closeRemedy}, true
		}
	}
	return obstacle{}, false
}

func foreignDevice(stat *unix.Stat_t) bool {
	const terminalMajor = 136
	kind := stat.Mode & unix.S_IFMT
	return kind == unix.S_IFBLK || (kind == unix.S_IFCHR && unix.Major(stat.Rdev) != terminalMajor && stat.Rdev != unix.Mkdev(5, 2) &&
		!slices.Contains(slices.Collect(maps.Values(devices)), stat.Rdev))
}

func (c *Container) explainRestore(err error) error {
	var refusal *criu.Error
	switch {
	case c.cgroup.OutOfMemory():
		return c.outOfMemory()
	case errors.As(err, &refusal) && c.template.hostNetwork && refusal.Mentions("Address already in use"):
		return workloadError{fmt.Errorf("a port of the fork is in use on the host: under `network: host` forks of one "+
			"server cannot run at once; set `parallel: 1` or `network: none`: %w", err)}
	}
	return err
}
