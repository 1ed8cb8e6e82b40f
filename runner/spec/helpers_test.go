package spec

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// header is one line, so a test's own text starts on line 2.
const header = "base: {image: host, command: cat}\n"

func mustParse(t *testing.T, text string, overrides ...string) *Job {
	t.Helper()
	job, err := Parse("job.yaml", []byte(text), overrides)
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	return job
}

// must stops at an error, where a test has nothing to say about it.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func firstRoot(job *Job) *Node { return slices.Collect(job.Roots())[0] }

// under expands a node's first group.
func under(n *Node, metrics map[string]string) *Fanout {
	return must(n.Expand(n.Groups()[0], metrics))
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

// expectProblems checks that there is one problem for each of want, which is "PLACE|WORDS|WORDS...".
func expectProblems(t *testing.T, err error, want ...string) {
	t.Helper()
	problems, _ := errors.AsType[Problems](err)
	if len(problems) != len(want) {
		t.Fatalf("got %d problems, want %q:\n%v", len(problems), want, err)
	}
	for i, problem := range problems {
		parts := strings.Split(want[i], "|")
		missing := func(part string) bool { return !strings.Contains(problem.String(), part) }
		if !strings.HasPrefix(problem.String(), "job.yaml:"+parts[0]) || slices.ContainsFunc(parts[1:], missing) || problem.Remedy == "" {
			t.Errorf("got %s\nwant %q", problem, want[i])
		}
	}
}
