//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// peaks is the most that a run held at any of the moments at which it was looked at.
type peaks struct {
	// resident is the memory of lfbatch's two processes. tmpfs and machine are the growth of the whole machine's
	// tmpfs files, and of all its memory that cannot be reclaimed.
	resident, tmpfs, machine float64
	// early and late are descriptors, mounts and cgroups, in the first and in the second half of the run.
	early, late [3]float64
}

const watchInterval = 200 * time.Millisecond

// watch looks at a running lfbatch from outside, until stop is called.
func watch(pid int) (stop func() peaks) {
	done, found := make(chan struct{}), make(chan peaks)
	before := fields("/proc/meminfo")
	go func() {
		var p peaks
		var counts [][3]float64
		for {
			select {
			case <-done:
				for i, count := range counts {
					half := &p.early
					if 2*i >= len(counts) {
						half = &p.late
					}
					*half = [3]float64{max(half[0], count[0]), max(half[1], count[1]), max(half[2], count[2])}
				}
				found <- p
				return
			case <-time.After(watchInterval):
				inner := isolated(pid)
				p.look(pid, inner, before)
				counts = append(counts, holdings(inner))
			}
		}
	}()
	return func() peaks {
		close(done)
		return <-found
	}
}

func (p *peaks) look(outer, inner int, before map[string]float64) {
	status := func(pid int) map[string]float64 { return fields(fmt.Sprintf("/proc/%d/status", pid)) }
	// The two share their code, so the first counts only with its data.
	p.resident = max(p.resident, status(inner)["VmHWM"]+status(outer)["RssAnon"])
	now := fields("/proc/meminfo")
	var growth float64
	for _, kind := range []string{"AnonPages", "Shmem", "SUnreclaim", "PageTables", "VmallocUsed", "Percpu"} {
		growth += now[kind] - before[kind]
	}
	p.tmpfs, p.machine = max(p.tmpfs, now["Shmem"]-before["Shmem"]), max(p.machine, growth)
}

func holdings(pid int) [3]float64 {
	descriptors, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	mounts, _ := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", pid))
	var cgroups float64
	for _, path := range []string{"/sys/fs/cgroup/cgroup.stat", "/sys/fs/cgroup/unified/cgroup.stat"} {
		cgroups += fields(path)["nr_descendants"]
	}
	return [3]float64{float64(len(descriptors)), float64(strings.Count(string(mounts), "\n")), cgroups}
}

// isolated finds the process that does the work: the child, or under systemd the grandchild.
func isolated(pid int) int {
	for pid != 0 {
		if status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)); firstOfNamespace.Match(status) {
			break
		}
		pid = childOf(pid)
	}
	return pid
}

var firstOfNamespace = regexp.MustCompile(`(?m)^NSpid:.*\t1$`)

func childOf(pid int) int {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		if child, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
			return child
		}
	}
	return 0
}

// stolenSeconds is how long a virtual machine's host has kept its processors waiting. That disturbs every timing.
func stolenSeconds() float64 {
	const column, ticksPerSecond = 8, 100
	text, _ := os.ReadFile("/proc/stat")
	var ticks float64
	if words := strings.Fields(string(text)); len(words) > column {
		ticks, _ = strconv.ParseFloat(words[column], 64)
	}
	return ticks / ticksPerSecond
}

// fields reads lines of a key and a number, with kB as bytes.
func fields(path string) map[string]float64 {
	text, _ := os.ReadFile(path)
	values := map[string]float64{}
	for line := range strings.Lines(string(text)) {
		if words := strings.Fields(line); len(words) >= 2 {
			value, _ := strconv.ParseFloat(words[1], 64)
			if words[len(words)-1] == "kB" {
				value *= 1024
			}
			values[strings.TrimSuffix(words[0], ":")] = value
		}
	}
	return values
}
