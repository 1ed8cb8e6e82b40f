//go:build linux

package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// Enable gives a new cgroup the pids or the cpu controller. They cost time, so only a cgroup with such a limit gets one.
func (g *Group) Enable(controller string) error {
	v1 := map[string]string{"pids": g.Pids, "cpu": g.CPU}[controller]
	if v1 != "" {
		g.enabled = append(g.enabled, v1)
		return os.MkdirAll(v1, 0o755)
	}
	engine := filepath.Dir(g.Unified)
	for _, dir := range []string{filepath.Dir(engine), engine} {
		if err := write(dir, "cgroup.subtree_control", "+"+controller); err != nil {
			return fmt.Errorf("this limit needs the cgroup controller %s, which %s does not offer (%w): "+
				"if lfbatch runs as a systemd service, give that Delegate=yes", controller, dir, err)
		}
	}
	return nil
}

// ErrOverLimit says that a cgroup already holds more memory than a new limit allows.
var ErrOverLimit = errors.New("over the limit")

// LimitMemory sets the limit, with no swap beyond it.
func (g Group) LimitMemory(bytes int64) error {
	value := strconv.FormatInt(bytes, 10)
	if g.Memory == "" {
		return errors.Join(unlessAbsent(write(g.Unified, "memory.swap.max", "0")), write(g.Unified, "memory.max", value))
	}
	// The limit with swap must never be below the one without.
	const withSwap = "memory.memsw.limit_in_bytes"
	err := unlessAbsent(write(g.Memory, withSwap, "-1"))
	if err == nil {
		err = write(g.Memory, "memory.limit_in_bytes", value)
	}
	if err == nil {
		err = unlessAbsent(write(g.Memory, withSwap, value))
	}
	if errors.Is(err, unix.EBUSY) {
		return ErrOverLimit
	}
	return err
}

func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (g Group) pidsDir() string {
	if g.Pids != "" {
		return g.Pids
	}
	return g.Unified
}

// LimitTasks bounds the number of processes and threads.
func (g Group) LimitTasks(count int64) error {
	return write(g.pidsDir(), "pids.max", strconv.FormatInt(count, 10))
}

// RefusedTasks says whether the limit on tasks has made a fork fail.
func (g Group) RefusedTasks() bool {
	refusals, _ := counter{"pids.events", "max"}.read(g.pidsDir())
	return refusals > 0
}

// LimitCPU allows the time of so many processors.
func (g Group) LimitCPU(cpus float64) error {
	const period, leastQuota = 100_000, 1000 // microseconds
	quota := strconv.FormatInt(max(int64(cpus*period), leastQuota), 10)
	if g.CPU != "" {
		return errors.Join(write(g.CPU, "cpu.cfs_period_us", strconv.Itoa(period)), write(g.CPU, "cpu.cfs_quota_us", quota))
	}
	return write(g.Unified, "cpu.max", fmt.Sprint(quota, " ", period))
}
