//go:build linux

package sandbox

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/lfbatch/lfbatch/sandbox/internal/initd"
	"github.com/lfbatch/lfbatch/sandbox/internal/script"
)

// scratch is an engine's folder in the state folder.
type scratch string

// The folders in a scratch folder. Snapshots have a tmpfs to themselves, whose use is the memory that they hold.
const (
	layersDir     = "layers"
	snapshotsDir  = "snapshots"
	pagesDir      = "snapshots/pages"
	containersDir = "containers"
	// These are shared by all containers.
	devDir   = "containers/dev"
	sysDir   = "containers/sys"
	rootDir  = "containers/root" // where each mounts its own root, in its own namespace
	initFile = "containers/" + initd.Name
)

func (s scratch) path(names ...string) string {
	return filepath.Join(append([]string{string(s)}, names...)...)
}

// makeDir creates a folder whose mode does not depend on the umask.
func makeDir(path string, mode uint32) error {
	return errors.Join(os.Mkdir(path, 0o700), unix.Chmod(path, mode))
}

func writeFile(path string, content []byte, mode os.FileMode) error {
	return errors.Join(os.WriteFile(path, content, mode), os.Chmod(path, mode))
}

func (s scratch) create(ctx context.Context, undo *undoList) error {
	if err := makeDir(s.path(layersDir), 0o700); err != nil {
		return err
	}
	for _, dir := range []string{snapshotsDir, containersDir} {
		if err := mountTmpfs(s.path(dir), unix.MS_NODEV, "size=95%,nr_inodes=0,mode=700"); err != nil {
			return err
		}
		undo.add(func() error { return unix.Unmount(s.path(dir), unix.MNT_DETACH) })
	}
	return errors.Join(
		makeDir(s.path(pagesDir), 0o700), makeDir(s.path(rootDir), 0o700),
		writeFile(s.path(initFile), initd.Executable(), 0o500),
		createDev(s.path(devDir)), mountSys(ctx, s.path(sysDir)))
}

func mountTmpfs(dir string, flags uintptr, options string) error {
	if err := makeDir(dir, 0o700); err != nil {
		return err
	}
	return unix.Mount("tmpfs", dir, "tmpfs", flags|unix.MS_NOSUID|unix.MS_NOATIME, options)
}

// devices are those that a container has, by name. They keep no state, so a fork can simply open them again.
var devices = map[string]uint64{
	"null": unix.Mkdev(1, 3), "zero": unix.Mkdev(1, 5), "full": unix.Mkdev(1, 7),
	"random": unix.Mkdev(1, 8), "urandom": unix.Mkdev(1, 9), "tty": unix.Mkdev(5, 0),
}

// emptyDevDir, in /dev, is what masks folders.
const emptyDevDir = ".empty"

func createDev(dir string) error {
	if err := mountTmpfs(dir, unix.MS_NOEXEC, "size=64k,mode=755"); err != nil {
		return err
	}
	var errs []error
	for _, name := range []string{"pts", "shm", emptyDevDir} {
		errs = append(errs, makeDir(filepath.Join(dir, name), 0o755))
	}
	for name, number := range devices {
		path := filepath.Join(dir, name)
		errs = append(errs, unix.Mknod(path, unix.S_IFCHR, int(number)), unix.Chmod(path, 0o666))
	}
	for name, target := range map[string]string{
		"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2", "ptmx": "pts/ptmx",
	} {
		errs = append(errs, os.Symlink(target, filepath.Join(dir, name)))
	}
	return errors.Join(append(errs, unix.Mount("", dir, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|unix.MS_NOSUID, ""))...)
}

// mountSys mounts a sysfs from an empty network namespace, so that it shows none of the host's interfaces.
func mountSys(ctx context.Context, dir string) error {
	if err := makeDir(dir, 0o755); err != nil {
		return err
	}
	h := script.NewHelper()
	h.Must("create a network namespace", unix.SYS_UNSHARE, unix.CLONE_NEWNET)
	h.Must("mount sysfs", unix.SYS_MOUNT, "sysfs", dir, "sysfs", readOnlyFlags, 0)
	for _, secret := range maskedSys {
		h.Try(unix.SYS_MOUNT, "tmpfs", filepath.Join(dir, secret), "tmpfs", readOnlyFlags, 0)
	}
	h.Exit(0)
	if err := h.Start(); err != nil {
		return err
	}
	defer h.Close()
	return h.AwaitExec(ctx)
}
