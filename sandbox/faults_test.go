//go:build linux

package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/lfbatch/lfbatch/sandbox/internal/fault"
	"github.com/lfbatch/lfbatch/sandbox/internal/procfs"
)

// holdings is everything that a container could leave behind.
type holdings struct{ descriptors, processes, mounts, cgroups, folders, layers int }

func countHoldings(t *testing.T, e *Engine) holdings {
	t.Helper()
	settle(t, e)
	count := func(pattern string) int {
		matches, err := filepath.Glob(pattern)
		check(t, err)
		return len(matches)
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	check(t, err)
	return holdings{
		descriptors: len(procfs.Descriptors(os.Getpid())), processes: count("/proc/[0-9]*"), mounts: strings.Count(string(mounts), "\n"),
		cgroups: count(e.cgroup.Unified+"/[0-9]*") + count(e.cgroup.Memory+"/[0-9]*") + count(e.cgroup.Pids+"/[0-9]*"),
		folders: count(e.scratch.path(containersDir, "*")), layers: count(e.scratch.path(layersDir, "*")),
	}
}

// Not parallel: faults and counts are those of the whole process.
func TestAFaultAtAnyStepLeaksNothing(t *testing.T) {
	e := newEngine(t)
	root := start(t, e, Base{Command: []string{"cat"}})
	root.sh("head -c 100000 /dev/urandom > /dev/shm/file")
	s, _ := root.snapshot(false)
	launch := Launch{Limits: Limits{Pids: 100}}
	root.template.command = nil // a main process that cannot start is a result, and no error
	for name, create := range map[string]func() (*Container, error){
		"start": func() (*Container, error) { return e.Start(deadline(t), root.template, launch) },
		"fork":  func() (*Container, error) { return e.Fork(deadline(t), s, launch) },
	} {
		// attempt fails the step with the given number, and returns the labels of all that it met.
		attempt := func(failing int) (labels []string, err error) {
			var mu sync.Mutex
			defer fault.Inject(func(label string) error {
				mu.Lock()
				defer mu.Unlock()
				if labels = append(labels, label); len(labels)-1 == failing {
					return errors.New("injected")
				}
				return nil
			})()
			c, err := create()
			if err == nil {
				check(t, c.Close())
			}
			return labels, err
		}
		labels, err := attempt(-1)
		check(t, err)
		if len(labels) < 40 {
			t.Fatalf("%s has only the steps %v", name, labels)
		}
		before := countHoldings(t, e)
		for i, label := range labels {
			_, absent := os.Stat(strings.TrimPrefix(label, "protect "))
			if (slices.Index(labels, label) < i && label != "start a helper") || (strings.HasPrefix(label, "protect /proc") && absent != nil) {
				continue
			}
			if _, err := attempt(i); err == nil {
				t.Errorf("%s succeeded though %q failed", name, label)
			}
			if after := countHoldings(t, e); after != before {
				t.Fatalf("%s: after %q failed there is %+v, and there was %+v", name, label, after, before)
			}
		}
	}
}
