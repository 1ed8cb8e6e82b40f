//go:build linux

package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// On v2, only a cgroup without processes can hand the memory controller to its children. So lfbatch moves itself
// into a leaf, and makes its containers' cgroups beside that.
const leafName = "lfbatch-self"

// Home returns the cgroup beneath which this process makes others: its own, or the one that it has vacated.
func Home() (Group, error) {
	own, err := Own()
	if err == nil && own.Memory == "" && filepath.Base(own.Unified) == leafName {
		own.Unified = filepath.Dir(own.Unified)
	}
	return own, err
}

// Delegates says whether the cgroup's children get the memory controller.
func (g Group) Delegates() bool {
	if g.Memory != "" {
		return true
	}
	enabled, _ := os.ReadFile(filepath.Join(g.Unified, "cgroup.subtree_control"))
	return slices.Contains(strings.Fields(string(enabled)), "memory")
}

// Delegate gives the cgroup's children the memory controller.
func (g Group) Delegate() error {
	if g.Delegates() {
		return nil
	}
	if err := write(g.Unified, "cgroup.subtree_control", "+memory"); err != nil {
		return fmt.Errorf("the cgroup %s cannot give its children the memory controller (%w): start lfbatch alone in a "+
			"cgroup that has it, as `systemd-run --scope -p Delegate=yes lfbatch ...` does", g.Unified, err)
	}
	return nil
}

// Crowded says whether other processes in the cgroup keep Vacate from working.
func (g Group) Crowded() bool {
	if _, err := os.Stat(filepath.Join(g.Unified, "cgroup.type")); err != nil {
		return false // the root cgroup, which has no such file, may delegate while it has processes
	}
	pids, _ := g.Processes()
	return len(pids) > 1
}

// Vacate moves this process into a leaf and delegates. undo puts everything back.
func (g Group) Vacate() (undo func(), err error) {
	leaf := g.Child(leafName)
	if err := leaf.Create(); err != nil {
		return nil, err
	}
	undo = func() {
		_ = write(g.Unified, "cgroup.subtree_control", "-memory -pids -cpu")
		_ = write(g.Unified, "cgroup.procs", "0")
		_ = leaf.Remove()
	}
	if err := errors.Join(write(leaf.Unified, "cgroup.procs", "0"), g.Delegate()); err != nil {
		undo()
		return nil, err
	}
	return undo, nil
}
