package runner

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/lfbatch/lfbatch/runner/journal"
	"github.com/lfbatch/lfbatch/runner/spec"
)

// ErrNoSuchNode marks an Options.Only that names no node of the job.
var ErrNoSuchNode = errors.New("no such node")

// route is the path that --only replays.
type route struct {
	path, root string
	turns      []turn
}

// turn leads from a node to one of its children.
type turn struct {
	group *spec.Group
	index int
}

// findRoute checks a node's name as far as that can be done before the run. An empty name has no route.
func findRoute(job *spec.Job, path string) (*route, error) {
	if path == "" {
		return nil, nil
	}
	r, err := parseRoute(job, path)
	if err != nil {
		return nil, fmt.Errorf("--only %s: %w: %w; `lfbatch plan` shows the job's nodes, and `lfbatch tree` a run's", path, ErrNoSuchNode, err)
	}
	return r, nil
}

func parseRoute(job *spec.Job, path string) (*route, error) {
	names := strings.Split(strings.TrimSuffix(path, "/"), "/")
	r := &route{path: path, root: names[0]}
	// node follows the route for as long as that takes no result of the run.
	var node *spec.Node
	for root := range job.Roots() {
		if root.Path == r.root {
			node = root
			break
		}
	}
	if node == nil {
		return nil, fmt.Errorf("the job has no root %q", r.root)
	}
	groups, level := node.Groups(), 0
	for i, name := range names[1:] {
		next, ok := parseTurn(name, groups)
		if !ok {
			return nil, fmt.Errorf("%q is not GROUP-NUMBER for a group under %s", name, strings.Join(names[:i+1], "/"))
		}
		if level++; i == 0 || r.turns[i-1].group != next.group {
			level = 1
		}
		var err error
		if node, err = next.take(node, level); err != nil {
			return nil, err
		}
		r.turns, groups = append(r.turns, next), append(slices.Clone(next.group.Groups()), next.group)
	}
	return r, nil
}

func parseTurn(name string, groups []*spec.Group) (turn, bool) {
	for _, group := range groups {
		number, named := strings.CutPrefix(name, group.Name+"-")
		if index, err := strconv.Atoi(number); named && err == nil && index >= 0 && strconv.Itoa(index) == number {
			return turn{group, index}, true
		}
	}
	return turn{}, false
}

// take returns the child that the turn leads to, or nil if only the run can tell.
func (t turn) take(parent *spec.Node, level int) (*spec.Node, error) {
	if parent == nil {
		return nil, nil
	}
	fan, err := parent.Expand(t.group, nil)
	switch {
	case err != nil:
		return nil, nil // the group needs its parent's metrics
	case level > fan.Depth:
		return nil, fmt.Errorf("group %s has a depth of %d", t.group.Name, fan.Depth)
	case fan.Propose != nil:
		return nil, nil
	case t.index >= fan.Len():
		return nil, fmt.Errorf("group %s has %d children under %s, numbered from 0", t.group.Name, fan.Len(), parent.Path)
	}
	return fan.Child(t.index), nil
}

// follow opens the route's next turn under a node, whatever its group would select.
func (w *walk) follow(parent *branch) {
	if parent.Depth == len(w.only.turns) {
		return
	}
	next := w.only.turns[parent.Depth]
	if b := w.newBrood(parent, next.group); b != nil {
		s := newSweep(b)
		s.only = &next.index
		w.push(s)
	}
}

// lost fails a run whose route leads nowhere.
func (w *walk) lost(why string) {
	w.fail(journal.Failed, fmt.Sprintf("--only %s: %v: %s", w.only.path, ErrNoSuchNode, why))
}
