//go:build linux

package overlay

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// MountHost shows this machine's installed programs, and nothing else of it, at a new folder in the tmpfs at scratch.
// The root folder cannot be a layer itself, since every other layer lies beneath it. An overlay of it can.
func MountHost(scratch string) (string, error) {
	var root, usr unix.Stat_t
	if errors.Join(unix.Stat("/", &root), unix.Stat("/usr", &usr)) != nil || root.Dev != usr.Dev {
		return "", errors.New("`image: host` needs /usr on the root file system: use another image")
	}
	mask, work, dir := filepath.Join(scratch, "host-mask"), filepath.Join(scratch, "host-work"), filepath.Join(scratch, "host")
	entries, err := os.ReadDir("/")
	errs := []error{err, os.Mkdir(mask, 0o755), os.Chmod(mask, 0o755), os.Mkdir(work, 0o700), os.Mkdir(dir, 0o755)}
	for _, entry := range entries {
		if name := entry.Name(); !slices.Contains([]string{"usr", "bin", "sbin"}, name) && !strings.HasPrefix(name, "lib") {
			errs = append(errs, unix.Mknod(filepath.Join(mask, name), unix.S_IFCHR, 0))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return "", fmt.Errorf("mask the host's files: %w", err)
	}
	// A container's overlay can index hard links only if every layer has file handles, and a UUID that tells it from
	// the others, which an overlay keeps in its upper layer. It also needs the high bits of inode numbers for itself.
	fd, err := options{
		"lowerdir+=/", "upperdir=" + mask, "workdir=" + work, "index=on", "nfs_export=on", "uuid=on", "metacopy=off", "xino=off",
	}.mount()
	if err != nil {
		return "", fmt.Errorf("show the host's programs: %w", err)
	}
	defer unix.Close(fd)
	return dir, unix.MoveMount(fd, "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH)
}
