//go:build linux

package conformance

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/lfbatch/lfbatch/sandbox"
)

// Each program checks its own data, and that fresh memory is zero, while it frees and allocates much of its heap.
func TestRealPrograms(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		// build runs on the host, with $OUT for the folder that the container sees as /built.
		build, command []string
	}{
		"numpy": {nil, []string{"/usr/bin/python3", "-B", "heap_numpy.py"}},
		"redis": {nil, []string{"/usr/bin/python3", "-B", "heap_redis.py"}},
		"node":  {nil, []string{"/usr/bin/node", "--expose-gc", "heap.js"}},
		"go":    {[]string{"go", "build", "-o", "$OUT/heap", "testdata/heap.go"}, []string{"/built/heap"}},
		"java": {
			[]string{"/usr/bin/javac", "-d", "$OUT", "testdata/Heap.java"},
			[]string{"/usr/bin/java", "-XX:+UseG1GC", "-Xms8m", "-Xmx512m", "-cp", "/built", "Heap"},
		},
		"mimalloc": {[]string{"gcc", "-O2", "-pthread", "-o", "$OUT/heap", "testdata/heap.c", "-lmimalloc"}, []string{"/built/heap"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			base := onHostImage(t, test.command...)
			if test.build != nil {
				out := filepath.Join(t.TempDir(), "built")
				must(t, os.Mkdir(out, 0o755))
				for i, arg := range test.build {
					test.build[i] = os.Expand(arg, func(string) string { return out })
				}
				runOnHost(t, test.build...)
				base.Files = append(base.Files, sandbox.Path{Host: out, Container: "/built"})
			}
			// mimalloc 2.0 and its successors name the wait before a purge differently.
			base.Env = []string{"MIMALLOC_DECOMMIT_DELAY=0", "MIMALLOC_PURGE_DELAY=0"}
			twoGenerations(t, start(t, base))
		})
	}
}
