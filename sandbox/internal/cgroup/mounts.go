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
	// Memory is its folder in the v1 memory hierarchy, or empty when that controller is on v2.
	Memory string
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
			switch {
			case mount.FSType == "cgroup2" && fields[1] == "":
				own.Unified = filepath.Join(mount.Mountpoint, below)
			case mount.FSType == "cgroup" && namesMemory(fields[1]) && namesMemory(mount.VFSOptions):
				own.Memory = filepath.Join(mount.Mountpoint, below)
			}
		}
	}
	if own.Unified == "" {
		return Group{}, errors.New("no cgroup v2 hierarchy is mounted: mount one, as in `mount -t cgroup2 none /sys/fs/cgroup/unified`")
	}
	return own, nil
}

func namesMemory(list string) bool { return slices.Contains(strings.Split(list, ","), "memory") }

// Version names the hierarchy that holds the memory controller.
func (g Group) Version() string {
	if g.Memory != "" {
		return "v1"
	}
	return "v2"
}

func (g Group) dirs() []string {
	if g.Memory == "" {
		return []string{g.Unified}
	}
	return []string{g.Unified, g.Memory}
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
