//go:build linux

package cgroup

import (
	"fmt"
	"math"
	"path/filepath"
)

// ScopeProperties describes, to systemd, a delegated scope that is bound as tightly as this v2 cgroup and its ancestors.
// The number of tasks is left open, because systemd's default for it may be only a few thousand.
func (g Group) ScopeProperties() []string {
	memory, swap, cpus, cores := math.Inf(1), math.Inf(1), math.Inf(1), ""
	for dir := g.Unified; exists(dir, "cgroup.procs"); dir = filepath.Dir(dir) {
		memory, swap, cpus = min(memory, bound(dir, "memory.max")), min(swap, bound(dir, "memory.swap.max")), min(cpus, bound(dir, "cpu.max"))
		if cores == "" && readText(dir, "cpuset.cpus") != "" {
			cores = readText(dir, "cpuset.cpus.effective")
		}
	}
	properties := []string{"Delegate=yes", "TasksMax=infinity"}
	add := func(format string, value float64) {
		if !math.IsInf(value, 1) {
			properties = append(properties, fmt.Sprintf(format, value))
		}
	}
	add("MemoryMax=%.0f", memory)
	add("MemorySwapMax=%.0f", swap)
	add("CPUQuota=%.0f%%", math.Ceil(100*cpus))
	if cores != "" {
		properties = append(properties, "AllowedCPUs="+cores)
	}
	return properties
}

// bound reads a limit, divided by its period if it has one. "max" and an absent file are no limit.
func bound(dir, name string) float64 {
	limit, period := math.Inf(1), 1.0
	_, _ = fmt.Sscan(readText(dir, name), &limit, &period)
	return limit / period
}
