//go:build linux

package sandbox

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/lfbatch/lfbatch/sandbox/internal/fsutil"
)

// Processes counts the container's processes, apart from its init.
func (c *Container) Processes() (int, error) {
	pids, err := c.cgroup.Processes()
	return max(len(pids)-1, 0), err
}

// OpenFolder opens one of the container's folders for writing. Close it, and all that was opened through it, before
// the next snapshot.
func (c *Container) OpenFolder(dir string) (*os.Root, error) {
	found, err := c.root.Find(dir, unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer found.Close()
	return os.OpenRoot(fsutil.Reopen(found))
}

// Close frees the template's files before its engine ends. The containers that were started from it must be closed
// first. Their snapshots and forks keep what they need.
func (t *Template) Close() error { return t.files.Release() }

// IsSaved says whether the state folder has a saved snapshot with this id.
func (e *Engine) IsSaved(id string) (bool, error) {
	dir, err := e.state.OpenSave(id)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, dir.Close()
}
