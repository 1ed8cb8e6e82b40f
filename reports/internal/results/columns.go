package results

import (
	"slices"

	"github.com/lfbatch/lfbatch/runner/journal"
)

func ofNode(name string, kind Type, get func(*Node) Cell) *Column {
	return &Column{Name: name, Type: kind, PerNode: true, get: func(r *row) Cell { return get(r.node) }}
}

func ofStep(name string, kind Type, get func(Step) Cell) *Column {
	return &Column{Name: name, Type: kind, get: func(r *row) Cell { return get(r.step) }}
}

// ofRealStep is null for a stray checkpoint.
func ofRealStep(name string, kind Type, get func(Step) Cell) *Column {
	return ofStep(name, kind, func(s Step) Cell {
		if s.Stray {
			return Cell{}
		}
		return get(s)
	})
}

func (r *Run) keyColumns() []*Column {
	return []*Column{
		ofNode("run_id", Text, func(*Node) Cell { return textCell(r.Meta.ID) }),
		ofNode("trial", Int, func(n *Node) Cell { return intCell(n.Trial) }),
		ofNode("node", Text, func(n *Node) Cell { return textCell(n.Path) }),
	}
}

func groupColumn() *Column {
	return ofNode("group", Text, func(n *Node) Cell { return textCell(n.Group) })
}

func (r *Run) paramColumns() []*Column {
	columns := make([]*Column, len(r.params.names))
	for i, name := range r.params.names {
		columns[i] = ofNode("param_"+name, r.params.types[name], func(n *Node) Cell {
			for _, param := range n.Params {
				if param.Name == name {
					return valueCell(param.Value)
				}
			}
			return Cell{}
		})
	}
	return columns
}

func metricColumns(known *kinds, of func(*row) journal.Metrics) []*Column {
	columns := make([]*Column, len(known.names))
	for i, name := range known.sorted() {
		columns[i] = &Column{Name: "metric_" + name, Type: known.types[name], get: func(r *row) Cell {
			if value, ok := of(r)[name]; ok {
				return valueCell(value)
			}
			return Cell{}
		}}
	}
	return columns
}

func snapshotColumns(of func(*row) *journal.Snapshot) []*Column {
	column := func(name string, kind Type, get func(*journal.Snapshot) Cell) *Column {
		return &Column{Name: name, Type: kind, get: func(r *row) Cell {
			if snapshot := of(r); snapshot != nil && snapshot.Error == "" {
				return get(snapshot)
			}
			return Cell{}
		}}
	}
	return []*Column{
		column("pause_ms", Float, func(s *journal.Snapshot) Cell { return millis(&s.Pause) }),
		column("snapshot_ms", Float, func(s *journal.Snapshot) Cell { return millis(&s.Elapsed) }),
		column("snapshot_pages", Int, func(s *journal.Snapshot) Cell { return intCell(s.Pages) }),
		column("snapshot_bytes", Int, func(s *journal.Snapshot) Cell { return intCell(s.Bytes) }),
		column("rebased", Bool, func(s *journal.Snapshot) Cell { return boolCell(s.Rebased) }),
	}
}

func (r *Run) nodesTable() *Table {
	return &Table{Name: "nodes", run: r, Columns: slices.Concat(
		r.keyColumns(),
		[]*Column{
			ofNode("parent", Text, parentCell),
			groupColumn(),
			ofNode("depth", Int, func(n *Node) Cell { return intCell(n.Depth) }),
			ofNode("status", Text, func(n *Node) Cell { return textCell(n.End.Status) }),
			ofNode("error", Text, func(n *Node) Cell { return textOrNull(n.End.Error) }),
			ofNode("selected", Bool, selectedCell),
		},
		r.paramColumns(),
		metricColumns(&r.metrics, func(r *row) journal.Metrics { return r.node.End.Metrics }),
		[]*Column{
			{Name: "stdout", Type: Text, get: stdoutCell},
			ofNode("started_at", Time, func(n *Node) Cell { return timeCell(n.StartedAt) }),
			ofNode("restore_ms", Float, func(n *Node) Cell { return millis(n.End.Restore) }),
			ofNode("steps_ms", Float, func(n *Node) Cell { return millis(n.End.Steps) }),
			ofNode("cpu_ms", Float, func(n *Node) Cell { return millis(n.End.CPU) }),
		},
		snapshotColumns(func(r *row) *journal.Snapshot { return r.node.Snapshot }),
		[]*Column{
			ofNode("memory_bytes", Int, func(n *Node) Cell { return intOrNull(n.End.Memory) }),
			ofNode("memory_peak_bytes", Int, func(n *Node) Cell { return intOrNull(n.End.MemoryPeak) }),
			ofNode("memory_anon_bytes", Int, func(n *Node) Cell { return intOrNull(n.End.MemoryAnon) }),
			ofNode("memory_kernel_bytes", Int, func(n *Node) Cell { return intOrNull(n.End.MemoryKernel) }),
			ofNode("memory_shared_bytes", Int, func(n *Node) Cell { return intOrNull(n.End.MemoryShared) }),
			ofNode("disk_bytes", Int, func(n *Node) Cell { return intOrNull(n.End.Disk) }),
			ofNode("memory_total_bytes", Int, func(n *Node) Cell { return intOrNull(n.End.MemoryTotal) }),
			ofNode("node_seed", Int, func(n *Node) Cell { return intCell(n.Seed) }),
			ofNode("final_choice", Bool, func(n *Node) Cell { return boolCell(n.Root.Best == n) }),
			ofNode("saved_id", Text, savedCell),
		},
	)}
}

func parentCell(n *Node) Cell {
	if n.Parent == nil {
		return Cell{}
	}
	return textCell(n.Parent.Path)
}

func selectedCell(n *Node) Cell {
	if n.Selection == nil {
		return Cell{}
	}
	return boolCell(n.Selection.Selected)
}

func stdoutCell(r *row) Cell {
	if r.node.end == nil || r.node.End.Status == journal.Skipped {
		return Cell{}
	}
	return textCell(r.stdout)
}

func savedCell(n *Node) Cell {
	for _, saved := range slices.Backward(n.Saved) {
		if saved.Checkpoint == "" {
			return textCell(saved.ID)
		}
	}
	return Cell{}
}

func (r *Run) stepsTable() *Table {
	return &Table{Name: "steps", run: r, Columns: slices.Concat(
		append(r.keyColumns(), groupColumn()),
		r.paramColumns(),
		[]*Column{
			ofRealStep("step", Int, func(s Step) Cell { return intCell(s.Index) }),
			ofStep("name", Text, func(s Step) Cell { return textOrNull(s.Name) }),
			ofStep("phase", Text, func(s Step) Cell { return textCell(s.Phase) }),
			ofStep("verb", Text, func(s Step) Cell { return textCell(s.Verb) }),
			ofRealStep("attempt", Int, func(s Step) Cell { return intCell(s.Attempt) }),
			ofStep("command", Text, func(s Step) Cell { return textOrNull(s.Command) }),
			ofStep("status", Text, func(s Step) Cell { return textCell(s.Status) }),
			ofStep("exit_code", Int, func(s Step) Cell { return intOrNull(s.ExitCode) }),
			ofStep("started_at", Time, func(s Step) Cell { return timeCell(s.At) }),
			ofRealStep("duration_ms", Float, func(s Step) Cell { return millis(&s.Duration) }),
			ofStep("checkpoint", Text, func(s Step) Cell { return textOrNull(s.Checkpoint) }),
		},
		snapshotColumns(func(r *row) *journal.Snapshot { return r.step.Snapshot }),
		[]*Column{
			ofStep("stdout", Text, func(s Step) Cell { return textCell(s.Stdout) }),
			ofStep("stderr", Text, func(s Step) Cell { return textCell(s.Stderr) }),
			ofStep("truncated", Bool, func(s Step) Cell { return boolCell(s.Truncated) }),
		},
	)}
}

func (r *Run) samplesTable() *Table {
	return &Table{Name: "samples", run: r, Columns: slices.Concat(
		append(r.keyColumns(), groupColumn()),
		r.paramColumns(),
		metricColumns(&r.sampleMetrics, func(r *row) journal.Metrics { return r.sample.Metrics }),
		[]*Column{
			{Name: "elapsed_ms", Type: Float, get: func(r *row) Cell { return millis(&r.sample.Elapsed) }},
			{Name: "memory_bytes", Type: Int, get: func(r *row) Cell { return intOrNull(r.sample.Memory) }},
			{Name: "cpu_ms", Type: Float, get: func(r *row) Cell { return millis(r.sample.CPU) }},
		},
	)}
}
