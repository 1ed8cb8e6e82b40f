package runner

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/lfbatch/lfbatch/runner/journal"
)

// The fake engine also makes a fault of any snapshot that is left over, or saved after it was freed.
func TestWhatIsSaved(t *testing.T) {
	ranked := `count: 3, steps: [` + scored("node.index") + `], select: {max: score`
	for name, test := range map[string]struct{ group, only, want string }{
		"every level's choice": {group: ranked + `}, depth: 2, save: selected`, want: "root root/a-2 root/a-2/a-2"},
		"all that are kept":    {group: ranked + `, keep: 2}, save: selected`, want: "root root/a-1 root/a-2"},
		"a race's winner":      {group: `count: 3, select: first, save: selected`, want: "root root/a-0"},
		"losers too":           {group: ranked + `}, save: all`, want: "root root/a-0 root/a-1 root/a-2"},
		"nothing, if all pass": {group: `count: 2, steps: [{checkpoint: c}], save: failed`},
		"the replayed node":    {group: ranked + `}, save: selected`, only: "root/a-0", want: "root root/a-0"},
		"a search's final choice": {
			group: `count: 2, depth: 3, steps: [` + scored("node.depth") + `], select: {max: score}, search: {strategy: best-first}, save: selected`,
			want:  "root root/a-0/a-0/a-0",
		},
		"the checkpoints that are left": {
			group: `count: 2, steps: [{checkpoint: x}, {checkpoint: y}, ` + scored("node.index") + `], checkpoint_keep: 1, select: {max: score}, save: selected`,
			want:  "root root/a-1 root/a-1@y",
		},
	} {
		r := faked(t)
		r.Only = test.only
		r.run(plainBase + "parallel: 1\nforks: [{name: a, " + test.group + "}]").ends(journal.OK)
		same(t, name, slices.Sorted(slices.Values(r.saved)), strings.Fields(test.want))
	}
}

func TestFailFastSavesTheFailure(t *testing.T) {
	r := faked(t)
	r.FailFast = true
	r.run(plainBase + `
parallel: 1
forks: [{name: a, count: 3, steps: [{run: [exit, "${{ node.index }}"]}], save: failed}]
`).ends(journal.Failed)
	same(t, "the saves", r.saved, []string{"root", "root/a-1"})
}

func TestASaveThatFailsIsAFault(t *testing.T) {
	r := faked(t)
	r.fake.saveErr = errors.New("no space left")
	r.run(plainBase + "forks: [{name: a, save: all}]").ends(journal.Error)
	if len(r.saved) > 0 || !strings.Contains(r.reason, "no space left") {
		t.Errorf("it saved %v, and gave the reason %q", r.saved, r.reason)
	}
}
