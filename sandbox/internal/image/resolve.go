//go:build linux

package image

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
)

// maxLinks is the kernel's own limit for one lookup.
const maxLinks = 40

var errOutside = errors.New("it would land outside the image's root, so the image is refused")

// cleanName makes an entry's name relative to the root.
func cleanName(name string) (string, error) {
	name = path.Clean(strings.TrimLeft(name, "/"))
	if name == ".." || strings.HasPrefix(name, "../") {
		return "", errOutside
	}
	return name, nil
}

// resolve follows the links among a clean name's parents as a container would, and makes the missing parents.
// os.Root will not do: it refuses every absolute link, and images are full of them (/var/run leads to /run).
func (t *tree) resolve(name string) (string, error) {
	dir, links := ".", 0
	for part := range strings.SplitSeq(path.Dir(name), "/") {
		next := path.Join(dir, part)
		if _, err := os.Lstat(t.host(next)); errors.Is(err, fs.ErrNotExist) {
			delete(t.folders, next)
			if err := makeFolder(t.host(next)); err != nil {
				return "", err
			}
		}
		var err error
		if dir, err = t.enter(dir, part, &links); err != nil {
			return "", err
		}
	}
	return path.Join(dir, path.Base(name)), nil
}

// enter returns the folder that one step from dir leads to.
func (t *tree) enter(dir, part string, links *int) (string, error) {
	if dir == "." && part == ".." {
		return "", errOutside
	}
	next := path.Join(dir, part)
	info, err := os.Lstat(t.host(next))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("the image has no /%s: %w", next, errOutside)
	case err != nil:
		return "", err
	case info.IsDir():
		return next, nil
	case info.Mode().Type() != fs.ModeSymlink:
		return "", fmt.Errorf("/%s is not a folder", next)
	}
	if *links++; *links > maxLinks {
		return "", fmt.Errorf("/%s is in a loop of links", next)
	}
	target, err := os.Readlink(t.host(next))
	if err != nil {
		return "", err
	}
	if path.IsAbs(target) {
		dir = "."
	}
	for step := range strings.SplitSeq(target, "/") {
		if dir, err = t.enter(dir, step, links); err != nil {
			return "", err
		}
	}
	return dir, nil
}

func isFolder(host string) bool {
	info, err := os.Lstat(host)
	return err == nil && info.IsDir()
}

// makeFolder makes a folder that the image does not describe, or not yet, whatever the umask.
func makeFolder(host string) error {
	if err := os.Mkdir(host, 0o755); err != nil {
		return err
	}
	return os.Chmod(host, 0o755)
}
