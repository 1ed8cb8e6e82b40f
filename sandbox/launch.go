//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/lfbatch/lfbatch/memfile"
	"github.com/lfbatch/lfbatch/sandbox/internal/cgroup"
	"github.com/lfbatch/lfbatch/sandbox/internal/fault"
	"github.com/lfbatch/lfbatch/sandbox/internal/initd"
	"github.com/lfbatch/lfbatch/sandbox/internal/script"
	"github.com/lfbatch/lfbatch/sandbox/internal/store"
)

// The entries of a container's or a snapshot's folder.
const (
	controlName  = "control"
	shmName      = "shm"
	imagesName   = "images"
	memName      = "mem"
	identityName = "node.json"
)

const hostname = "lfbatch"

// Start creates a container, and starts the template's main process in it.
func (e *Engine) Start(ctx context.Context, template *Template, launch Launch) (*Container, error) {
	group, err := e.newCgroup(launch.Limits)
	if err != nil {
		return nil, err
	}
	c, err := e.newContainer(template, nil, group, launch)
	if err != nil {
		return nil, errors.Join(err, group.Remove())
	}
	if err = c.startInit(ctx); err == nil {
		err = c.startLimits()
	}
	if err == nil && len(template.command) > 0 {
		_, err = c.spawn(ctx, Command{Argv: template.command, Env: launch.Env, Streams: launch.Main}, true)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// newCgroup makes the cgroup for a container.
func (e *Engine) newCgroup(limits Limits) (cgroup.Group, error) {
	group := e.cgroup.Child(e.newID())
	err := group.Create()
	if err == nil && limits.Pids > 0 {
		err = group.Enable("pids")
	}
	if err == nil && limits.CPUs > 0 {
		err = group.Enable("cpu")
	}
	if err = errors.Join(err, fault.At("create the cgroup")); err != nil {
		err = errors.Join(err, group.Remove())
	}
	return group, err
}

// newContainer makes all of a container but its processes and mounts. It takes over source, which may be nil, and
// on success the cgroup.
func (e *Engine) newContainer(template *Template, source *store.Shared[*image], group cgroup.Group, launch Launch) (_ *Container, err error) {
	c := &Container{
		engine: e, template: template, source: source, dir: e.scratch.path(containersDir, e.newID()), cgroup: group, helpersGone: func() {},
		done: make(chan struct{}), busy: make(chan struct{}, 1), onFrozen: launch.Frozen, limits: launch.Limits,
	}
	defer c.undo.runIfFailed(&err)
	files, state := template.files, initd.State{}
	if source != nil {
		c.undo.add(source.Release)
		files, state = source.Value.files, source.Value.init
	}
	if c.upper, err = files.NewUpper(); err != nil {
		return nil, err
	}
	c.undo.add(c.upper.Remove)
	c.undo.add(func() error { return os.RemoveAll(c.dir) })
	if err := errors.Join(c.createControl(launch.Identity), fault.At("create the control folder")); err != nil {
		return nil, fmt.Errorf("create a container's control folder: %w", err)
	}
	sinks := func(id int) initd.Sinks {
		if id == initd.MainID {
			return launch.Main.sinks()
		} else if adopted, found := launch.Adopt[id]; found {
			return adopted.sinks()
		}
		return launch.Background.sinks()
	}
	if c.init, err = initd.NewClient(c.path(controlName), state, sinks, launch.Background.sinks()); err != nil {
		return nil, err
	}
	c.inherited = c.init.Running()
	if err := e.track(c); err != nil {
		c.init.Close()
		return nil, err
	}
	c.undo.add(group.Remove)
	return c, nil
}

func (s Streams) sinks() initd.Sinks { return initd.Sinks{s.Stdout, s.Stderr} }

func (c *Container) createControl(identity []byte) error {
	control := c.path(controlName)
	return errors.Join(
		os.Mkdir(c.dir, 0o700), makeDir(control, 0o755),
		os.Mkdir(filepath.Join(control, path.Base(memfile.MountPoint)), 0o700),
		os.Link(c.template.initFile, filepath.Join(control, initd.Name)),
		writeFile(filepath.Join(control, identityName), identity, 0o444))
}

// ownNamespaces are those that the engine makes for a container. CRIU runs inside them, and so leaves them alone.
// Nothing in them can differ between containers, since no workload has the capability to change them.
func ownNamespaces(hostNetwork bool) int {
	if hostNetwork {
		return unix.CLONE_NEWUTS
	}
	return unix.CLONE_NEWUTS | unix.CLONE_NEWNET
}

// newLauncher starts the program of a helper that runs in a container's cgroup and new namespaces.
func newLauncher(group cgroup.Group, hostNetwork bool) (h *script.Helper, cgroupDir *os.File, err error) {
	h = script.NewHelper()
	if cgroupDir, err = group.Join(h); err != nil {
		return nil, nil, err
	}
	h.Must("create namespaces", unix.SYS_UNSHARE, ownNamespaces(hostNetwork))
	h.Must("set the host name", unix.SYS_SETHOSTNAME, hostname, len(hostname))
	if !hostNetwork {
		request := [40]byte{'l', 'o', unix.IFNAMSIZ: unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING} // a struct ifreq
		socket := h.Must("open a socket", unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		h.Must("bring the loopback up", unix.SYS_IOCTL, socket, unix.SIOCSIFFLAGS, request)
	}
	return h, cgroupDir, nil
}

func (c *Container) startInit(ctx context.Context) error {
	mounts, err := c.startMounter()
	if err != nil {
		return err
	}
	defer mounts.Close()
	h, cgroupDir, err := newLauncher(c.cgroup, c.template.hostNetwork)
	if err != nil {
		return err
	}
	defer cgroupDir.Close()
	h.Attr.Cloneflags = unix.CLONE_NEWPID | unix.CLONE_NEWIPC
	h.Await()
	namespace := h.Must("open the mount namespace", unix.SYS_OPENAT, unix.AT_FDCWD, mountNamespaceOf(mounts.Pid()), unix.O_RDONLY)
	h.Must("enter the mount namespace", unix.SYS_SETNS, namespace, unix.CLONE_NEWNS)
	null := h.Must("open /dev/null", unix.SYS_OPENAT, unix.AT_FDCWD, "/dev/null", unix.O_RDWR)
	for fd := range 3 {
		h.Must("attach a standard stream", unix.SYS_DUP3, null, fd, 0)
	}
	h.Must("close descriptors", unix.SYS_CLOSE_RANGE, 3, uint32(math.MaxUint32), unix.CLOSE_RANGE_CLOEXEC)
	confine(h)
	h.Must("run the container's init", unix.SYS_EXECVE, initd.Path, []string{initd.Path}, []string{})
	if err := h.Start(); err != nil {
		return err
	}
	if c.root, err = mounts.finish(ctx, h.Pid()); err == nil {
		h.Tell(0)
		err = h.AwaitExec(ctx)
	}
	if err != nil {
		h.Close()
		return err
	}
	return c.watch(h.Detach())
}
