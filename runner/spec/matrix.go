package spec

import (
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"

	"github.com/lfbatch/lfbatch/runner/spec/internal/doc"
)

// matrix numbers combinations without listing them. The last axis changes fastest.
type matrix struct {
	axes    []axis
	product int
	// kept lists the numbers, in the full product, that `exclude` leaves. It is nil without `exclude`.
	kept []int32
}

type axis struct {
	key    *doc.Node
	values []*doc.Node
	// stride is the number of combinations between one value and the next.
	stride int
}

func (a axis) indexIn(combination int) int { return combination / a.stride % len(a.values) }

func (m *matrix) len() int {
	if m.kept != nil {
		return len(m.kept)
	}
	return m.product
}

// full returns the number, in the full product, of combination i.
func (m *matrix) full(i int) int {
	if m.kept != nil {
		return int(m.kept[i])
	}
	return i
}

// at returns combination i as a map.
func (m *matrix) at(i int) *doc.Node {
	params := &doc.Node{Kind: doc.Map, Entries: make([]doc.Entry, len(m.axes))}
	for k, a := range m.axes {
		params.Entries[k] = doc.Entry{Key: a.key, Value: a.values[a.indexIn(m.full(i))]}
	}
	return params
}

// cover returns few combinations that between them hold every value.
func (m *matrix) cover() []int {
	seen := make([][]bool, len(m.axes))
	for k, a := range m.axes {
		seen[k] = make([]bool, len(a.values))
	}
	var cover []int
	for i := range m.len() {
		fresh := i == 0
		for k, a := range m.axes {
			value := a.indexIn(m.full(i))
			fresh = fresh || !seen[k][value]
			seen[k][value] = true
		}
		if fresh {
			cover = append(cover, i)
		}
	}
	return cover
}

// matrix reads the keys `matrix` and `exclude` of a job or a group. There is always at least one combination.
func (d *decoder) matrix(owner *doc.Node) *matrix {
	m := &matrix{product: 1}
	for _, entry := range d.entries(owner.Get("matrix")) {
		m.axes = append(m.axes, d.axis(entry))
	}
	for k := range slices.Backward(m.axes) {
		a := &m.axes[k]
		if m.product*len(a.values) > MaxNodes {
			d.fail(owner.Get("matrix"), fmt.Sprintf("the matrix has more than %d combinations", MaxNodes), "use fewer values, or split the job")
			a.values = a.values[:1]
		}
		a.stride = m.product
		m.product *= len(a.values)
	}
	if exclude := owner.Get("exclude"); exclude != nil {
		d.exclude(m, exclude)
	}
	return m
}

func (d *decoder) axis(entry doc.Entry) axis {
	d.checkName(entry.Key)
	a := axis{key: entry.Key, values: []*doc.Node{late}}
	switch values := d.fill(entry.Value); {
	case values == late:
	case values.Kind != doc.List:
		d.fail(entry.Value, "expected a list of values, not "+describe(values), "write them as [a, b]")
	case len(values.Items) == 0:
		d.fail(entry.Value, "the list of values is empty, so there would be no combination", "add a value")
	default:
		a.values = values.Items
		d.warnOfLosses(a)
	}
	return a
}

// checkName checks the name of a var or of a matrix's parameter.
func (d *decoder) checkName(key *doc.Node) {
	switch {
	case key.Text == "node" || key.Text == "parent":
		d.fail(key, fmt.Sprintf("the name `%s` is taken by ${{ %[1]s.* }}", key.Text), "choose another")
	case !namePattern.MatchString(key.Text):
		d.fail(key, quote(key.Text)+" is not a usable name", nameRemedy)
	}
}

// padded finds zeros that a number drops. The one in 1.0 is left alone, since it only says "not a whole number".
var padded = regexp.MustCompile(`^[-+]?0\d|\.\d+0$`)

// warnOfLosses warns of each value that will read differently in a numeric column.
func (d *decoder) warnOfLosses(a axis) {
	columns := map[string][]*doc.Node{}
	for _, value := range a.values {
		flatten(a.key.Text, value, func(name string, part *doc.Node) { columns[name] = append(columns[name], part) })
	}
	for _, column := range columns {
		if slices.ContainsFunc(column, func(n *doc.Node) bool { return n.Kind != doc.Number && n.Kind != doc.Null }) {
			continue
		}
		for _, value := range column {
			if shown, lossy := asNumber(value.Text); lossy {
				d.warn(value, fmt.Sprintf("%s will be %s in the tables, though commands get it as typed", value.Text, shown), "quote it to keep it as text")
			}
		}
	}
}

func asNumber(text string) (shown string, lossy bool) {
	number, ok := doc.ParseNumber(text)
	shown = strconv.FormatFloat(number, 'f', -1, 64)
	whole, isWhole := new(big.Int).SetString(text, 10)
	return shown, ok && (padded.MatchString(text) || isWhole && whole.String() != shown && whole.Sign() != 0)
}

// condition holds for the combinations whose value on an axis is among those marked.
type condition struct {
	axis    axis
	matches []bool
}

func (d *decoder) exclude(m *matrix, n *doc.Node) {
	items := d.list(n)
	if len(items) > maxExclusions {
		d.fail(n, fmt.Sprintf("`exclude` has more than %d entries", maxExclusions), "list the combinations that you want, as maps in one parameter")
		return
	}
	var rules [][]condition
	for _, item := range items {
		if rule := d.exclusion(m, item); rule != nil {
			rules = append(rules, rule)
		}
	}
	for i := range m.product {
		fails := func(c condition) bool { return !c.matches[c.axis.indexIn(i)] }
		if !slices.ContainsFunc(rules, func(rule []condition) bool { return !slices.ContainsFunc(rule, fails) }) {
			m.kept = append(m.kept, int32(i))
		}
	}
	if m.kept == nil {
		d.fail(n, "`exclude` leaves no combination", "exclude less")
	}
}

// exclusion reads one entry of `exclude`. It returns nil for one that cannot be applied.
func (d *decoder) exclusion(m *matrix, n *doc.Node) []condition {
	if n.Kind == doc.Map && len(n.Entries) == 0 {
		d.fail(n, "this entry of `exclude` is empty", "give the values of a combination, as in {size: 1, mode: fast}")
	}
	names := make([]string, len(m.axes))
	for k, a := range m.axes {
		names[k] = a.key.Text
	}
	var rule []condition
	for _, entry := range d.entries(n) {
		if k := slices.Index(names, entry.Key.Text); k >= 0 {
			rule = append(rule, d.condition(m.axes[k], entry.Value))
		} else {
			d.fail(entry.Key, "the `matrix` beside this has no parameter "+quote(entry.Key.Text), suggest(entry.Key.Text, names))
		}
	}
	if len(rule) < len(n.Entries) {
		return nil
	}
	return rule
}

func (d *decoder) condition(a axis, n *doc.Node) condition {
	wanted := d.fill(n)
	c := condition{a, make([]bool, len(a.values))}
	for i, value := range a.values {
		c.matches[i] = covers(wanted, value)
	}
	if !slices.Contains(c.matches, true) && !holdsLate(wanted) && !slices.ContainsFunc(a.values, holdsLate) {
		d.warn(n, fmt.Sprintf("`%s` is never %s, so this excludes nothing", a.key.Text, quote(wanted.String())), "write the value as the matrix does")
	}
	return c
}

// covers says that value is what is wanted, as typed. A map need only have the wanted keys.
func covers(wanted, value *doc.Node) bool {
	switch {
	case value == nil || value == late || wanted == late:
		return false
	case wanted.Kind == doc.Map:
		differs := func(entry doc.Entry) bool { return !covers(entry.Value, value.Get(entry.Key.Text)) }
		return value.Kind == doc.Map && !slices.ContainsFunc(wanted.Entries, differs)
	}
	return wanted.String() == value.String()
}
