// Package jobs holds the example jobs. An example is NAME.yaml, with its workload, if it has one, in the folder NAME.
package jobs

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Within a folder, names that start with _ or . are left out, and so is Python's __pycache__.
//
//go:embed *
var files embed.FS

// ErrUnknown is Write's error for a name that is not among Names.
var ErrUnknown = errors.New("there is no such example")

// Names lists the examples.
func Names() []string {
	names, _ := fs.Glob(files, "*.yaml") // the only error is a bad pattern
	for i, name := range names {
		names[i] = strings.TrimSuffix(name, ".yaml")
	}
	return names
}

// Write puts an example into dir, and returns the paths of its files within dir, the job's first. If any of them
// exists, it writes nothing and its error is fs.ErrExist.
func Write(name, dir string) ([]string, error) {
	if !slices.Contains(Names(), name) {
		return nil, fmt.Errorf("%q: %w; use one of: %s", name, ErrUnknown, strings.Join(Names(), ", "))
	}
	paths := []string{name + ".yaml"}
	var folders []string
	_ = fs.WalkDir(files, name, func(path string, entry fs.DirEntry, err error) error { // it fails if there is no workload
		switch {
		case err != nil:
		case entry.IsDir():
			folders = append(folders, path)
		default:
			paths = append(paths, path)
		}
		return err
	})
	if taken := existing(dir, folders, paths); taken != nil {
		return nil, fmt.Errorf("%s: %w; nothing was written, so move it away or use another folder", strings.Join(taken, ", "), fs.ErrExist)
	}
	for _, path := range paths {
		if err := create(dir, path); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

// existing returns what stands in the way of the paths, which may be a file in the place of one of their folders.
func existing(dir string, folders, paths []string) (taken []string) {
	for _, folder := range folders {
		if info, err := os.Stat(filepath.Join(dir, folder)); err == nil && !info.IsDir() {
			taken = append(taken, folder)
		}
	}
	for _, path := range paths {
		if _, err := os.Lstat(filepath.Join(dir, path)); err == nil {
			taken = append(taken, path)
		}
	}
	return taken
}

func create(dir, path string) error {
	data, err := files.ReadFile(path)
	if err != nil {
		return err
	}
	target := filepath.Join(dir, path)
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}
