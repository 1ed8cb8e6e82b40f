//go:build linux

// Package cgroup measures, freezes and removes the cgroups of containers, on v1, v2 and hybrid machines.
//
// It reads and writes the files itself, because joining must happen inside a helper program: moving another process
// takes a global lock that costs milliseconds.
package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// Group is one cgroup, in each hierarchy that lfbatch uses.
type Group struct {
	// Unified is its folder in the v2 hierarchy, which gives the freezer and CPU time on every machine.
	Unified string
	// These are its folders in v1 hierarchies, each empty when that controller is on v2.
	Memory, Pids, CPU string

	enabled []string // those of Pids and CPU that processes join
}

// Own returns the cgroup that this process is in.
func Own() (Group, error) {
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return Group{}, err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	if err != nil {
		return Group{}, err
	}
	return locate(string(membership), mounts)
}

func locate(membership string, mounts []*mountinfo.Info) (Group, error) {
	var own Group
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) != 3 {
			continue
		}
		for _, mount := range mounts {
			below, err := filepath.Rel(mount.Root, fields[2])
			if err != nil || !filepath.IsLocal(below) {
				continue
			}
			if mount.FSType == "cgroup2" && fields[1] == "" {
				own.Unified = filepath.Join(mount.Mountpoint, below)
			}
			for controller, dir := range map[string]*string{"memory": &own.Memory, "pids": &own.Pids, "cpu": &own.CPU} {
				if mount.FSType == "cgroup" && names(fields[1], controller) && names(mount.VFSOptions, controller) {
					*dir = filepath.Join(mount.Mountpoint, below)
				}
			}
		}
	}
	if own.Unified == "" {
		return Group{}, errors.New("no cgroup v2 hierarchy is mounted: mount one, as in `mount -t cgroup2 none /sys/fs/cgroup/unified`")
	}
	return own, nil
}

func names(list, controller string) bool {
	return slices.Contains(strings.Split(list, ","), controller)
}

// Version names the hierarchy that holds the memory controller.
func (g Group) Version() string {
	if g.Memory != "" {
		return "v1"
	}
	return "v2"
}

// mounted leaves out the folders of hierarchies that this machine lacks.
func mounted(dirs ...string) []string {
	return slices.DeleteFunc(dirs, func(dir string) bool { return dir == "" })
}

func exists(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return err == nil
}

// readText is empty for a file that cannot be read.
func readText(dir, name string) string {
	text, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.TrimSpace(string(text))
}

func write(dir, name, value string) error {
	f, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := f.WriteString(value); err != nil {
		return fmt.Errorf("write %q: %w", value, err)
	}
	return nil
}
