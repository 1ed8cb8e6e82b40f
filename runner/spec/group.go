package spec

import (
	"fmt"

	"github.com/lfbatch/lfbatch/runner/spec/internal/doc"
)

// Group is a group in `forks`, before any value is filled in.
type Group struct {
	Name string

	keys   *doc.Node
	groups []*Group
	// faulty says that a key was refused, which may be the one that others rely on.
	faulty bool
}

// Groups returns the groups under each chosen child.
func (g *Group) Groups() []*Group { return g.groups }

// companions lists the keys of a group that mean nothing without another.
var companions = [][2]string{
	{"search", "depth"}, {"search", "select"}, {"checkpoint_keep", "checkpoint_every"},
}

// groups reads a list of groups, as far as they are the same for every parent. Named holds the names in use.
func (d *decoder) groups(n *doc.Node, named map[string]*doc.Node) []*Group {
	var groups []*Group
	for _, item := range d.list(n) {
		before := d.mistakes.added
		m := d.section(item, &groupKeys)
		if m == nil {
			continue
		}
		g := &Group{keys: m, faulty: d.mistakes.added > before}
		g.Name = d.groupName(m.Get("name"), named)
		for _, pair := range companions {
			if m.Get(pair[0]) != nil && m.Get(pair[1]) == nil && !g.faulty {
				d.fail(keyOf(m, pair[0]), fmt.Sprintf("`%s` needs `%s` beside it", pair[0], pair[1]), "add that to the group")
			}
		}
		if m.Get("propose") != nil && m.Get("matrix") != nil {
			d.fail(keyOf(m, "propose"), "`propose` and `matrix` both choose the children", "keep one, or put one group under the other")
		}
		g.groups = d.groups(m.Get("forks"), named)
		groups = append(groups, g)
	}
	return groups
}

func (d *decoder) groupName(n *doc.Node, named map[string]*doc.Node) string {
	name := d.label(n)
	switch first := named[name]; {
	case name == "":
	case name == "root":
		d.fail(n, "the group `root` is the root's own", "choose another name")
	case first != nil:
		d.fail(n, fmt.Sprintf("there is already a group named %s, on line %d", quote(name), first.Line), "give each group its own name")
	default:
		named[name] = n
	}
	return name
}
