//go:build linux

package criu

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/lfbatch/lfbatch/sandbox/internal/tracee"
)

// hasRemaps says whether the image has deleted files, to which CRIU gives names for the length of a restore.
func hasRemaps(images string) bool {
	_, err := os.Stat(filepath.Join(images, "remap-fpath.img"))
	return err == nil
}

// enterMounts moves the waiting CRIU into the container's mount namespace. CRIU believes that it shares that with the
// tree (see forgetMounts), so it would otherwise look on the host for the temporary names that it has to remove.
func (w *Worker) enterMounts(mountNamespace, work string) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var threads tracee.Group
	defer threads.Release()
	criu, err := threads.StopProcess(w.helper.Pid())
	call := func(number uintptr, args ...uint64) uint64 {
		var result int64
		if err == nil {
			if result, err = criu.Call(number, args...); err == nil && result < 0 {
				err = unix.Errno(-result)
			}
		}
		return uint64(result)
	}
	engine := call(unix.SYS_PIDFD_OPEN, uint64(os.Getpid()), 0)
	// Entering a namespace changes the working folder, in which CRIU writes its statistics.
	for _, step := range []struct {
		path   string
		number uintptr
	}{{mountNamespace, unix.SYS_SETNS}, {work, unix.SYS_FCHDIR}} {
		file, openErr := os.Open(step.path)
		if openErr != nil {
			return openErr
		}
		call(step.number, call(unix.SYS_PIDFD_GETFD, engine, uint64(file.Fd()), 0), 0)
		file.Close()
	}
	if err != nil {
		return fmt.Errorf("move CRIU into the container's mount namespace: %w", err)
	}
	return nil
}
