//go:build linux

package cgroup

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAScopeGetsTheTightestLimitsAboveIt(t *testing.T) {
	for want, files := range map[string]map[string]string{
		"": {"job/memory.max": "max", "job/cpu.max": "max 100000", "job/cpuset.cpus": "", "job/cpuset.cpus.effective": "0-7", "job/pids.max": "99"},
		" MemoryMax=1073741824 MemorySwapMax=0 CPUQuota=150% AllowedCPUs=2-3,6": {
			"job/memory.max": "1073741824", "job/task/memory.max": "8589934592", "job/task/memory.swap.max": "0",
			"job/cpu.max": "400000 100000", "job/task/cpu.max": "75000 50000",
			"job/cpuset.cpus": "2-3,6,9", "job/cpuset.cpus.effective": "2-3,6", "job/task/cpuset.cpus": "",
		},
	} {
		root := t.TempDir()
		files["job/cgroup.procs"], files["job/task/cgroup.procs"] = "", ""
		if err := os.MkdirAll(filepath.Join(root, "job/task"), 0o755); err != nil {
			t.Fatal(err)
		}
		for name, content := range files {
			if err := os.WriteFile(filepath.Join(root, name), []byte(content+"\n"), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		got := strings.Join(Group{Unified: filepath.Join(root, "job/task")}.ScopeProperties(), " ")
		if want = "Delegate=yes TasksMax=infinity" + want; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
