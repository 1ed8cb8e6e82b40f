package results

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lfbatch/lfbatch/runner/journal"
)

// Table is a view of a run, whose cells are made as they are scanned.
type Table struct {
	Name    string
	Columns []*Column
	run     *Run
}

// Column is a column of a Table.
type Column struct {
	Name string
	Type Type
	// PerNode says that all the rows of a node have one value here.
	PerNode bool
	get     func(*row) Cell
}

// Label is the name without its param_ or metric_ prefix.
func (c *Column) Label() string {
	if name, ok := strings.CutPrefix(c.Name, "param_"); ok {
		return name
	}
	return strings.TrimPrefix(c.Name, "metric_")
}

type row struct {
	node   *Node
	stdout string
	step   Step
	sample *journal.Sample
}

// Tables returns nodes, steps and samples.
func (r *Run) Tables() []*Table {
	return []*Table{r.nodesTable(), r.stepsTable(), r.samplesTable()}
}

// Table returns a table by name: nodes, if the name is empty.
func (r *Run) Table(name string) (*Table, error) {
	switch name {
	case "", "nodes":
		return r.nodesTable(), nil
	case "steps":
		return r.stepsTable(), nil
	case "samples":
		return r.samplesTable(), nil
	}
	return nil, NameError(fmt.Sprintf("there is no table %q; use nodes, steps or samples", name))
}

// NameError says that a plot or a check names something that the run does not have.
type NameError string

func (e NameError) Error() string { return string(e) }

// Column finds a column by its name, with or without its param_ or metric_ prefix.
func (t *Table) Column(name string) (*Column, error) {
	var found []*Column
	var valued []string
	for _, column := range t.Columns {
		switch label := column.Label(); {
		case column.Name == name:
			return column, nil
		case label == name:
			found = append(found, column)
		case label != column.Name && len(valued) < 12:
			valued = append(valued, label)
		}
	}
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return nil, NameError(fmt.Sprintf("%q is ambiguous; write %s or %s", name, found[0].Name, found[1].Name))
	case len(valued) == 0:
		return nil, NameError(fmt.Sprintf("%s has no column %q, and no parameter or metric at all", t.Name, name))
	}
	return nil, NameError(fmt.Sprintf("%s has no column %q; its parameters and metrics are %s", t.Name, name, strings.Join(valued, ", ")))
}

// Condition keeps the rows in which a column has a value.
type Condition struct {
	Column *Column
	Value  string
}

// Where looks up the columns of a plot's or a check's where.
func (t *Table) Where(where map[string]string) ([]Condition, error) {
	conditions := make([]Condition, 0, len(where))
	for _, name := range slices.Sorted(maps.Keys(where)) {
		column, err := t.Column(name)
		if err != nil {
			return nil, err
		}
		conditions = append(conditions, Condition{column, where[name]})
	}
	return conditions, nil
}

// Admits says that a node meets those of the conditions that are PerNode.
func Admits(where []Condition, node *Node) bool {
	return meets(where, &row{node: node}, true)
}

func meets(where []Condition, r *row, perNode bool) bool {
	for _, condition := range where {
		if condition.Column.PerNode == perNode && !condition.Column.get(r).matches(condition.Value) {
			return false
		}
	}
	return true
}

// Scan visits, in plan order, the given columns of each row that meets where. It reuses cells.
func (t *Table) Scan(columns []*Column, where []Condition, visit func(node *Node, cells []Cell) error) error {
	needsStdout := slices.ContainsFunc(columns, isStdout) ||
		slices.ContainsFunc(where, func(c Condition) bool { return isStdout(c.Column) })
	cells := make([]Cell, len(columns))
	emit := func(r *row) error {
		if !meets(where, r, false) {
			return nil
		}
		for i, column := range columns {
			cells[i] = column.get(r)
		}
		return visit(r.node, cells)
	}
	for _, node := range t.run.Nodes {
		if !Admits(where, node) {
			continue
		}
		if err := t.rowsOf(&row{node: node}, needsStdout, emit); err != nil {
			return err
		}
	}
	return nil
}

func isStdout(c *Column) bool { return c.Name == "stdout" }

func (t *Table) rowsOf(r *row, needsStdout bool, emit func(*row) error) (err error) {
	switch t.Name {
	case "steps":
		steps, err := t.run.Steps(r.node)
		for i := 0; err == nil && i < len(steps); i++ {
			r.step = steps[i]
			err = emit(r)
		}
		return err
	case "samples":
		for _, at := range r.node.samples {
			if r.sample, err = reread[*journal.Sample](t.run, at); err != nil {
				return err
			}
			if err := emit(r); err != nil {
				return err
			}
		}
		return nil
	}
	if needsStdout {
		if r.stdout, err = t.run.Stdout(r.node); err != nil {
			return err
		}
	}
	return emit(r)
}
