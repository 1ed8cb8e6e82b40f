package chart

import (
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/lfbatch/lfbatch/reports/internal/display"
	"github.com/lfbatch/lfbatch/reports/internal/results"
	"github.com/lfbatch/lfbatch/runner/journal"
)

const (
	// crowd is the number of childless siblings past which they are packed in a block, not a column.
	crowd = 24
	// A tree is labelled if it has at most so many rows and levels.
	labelledRows, labelledDepth = 48, 6
)

// standing is how a node is drawn. A later one is drawn over an earlier one.
type standing int

const (
	notRun standing = iota
	succeeded
	failed
	winning
)

var standings = []legendEntry{
	notRun:    {label: "cancelled or skipped", look: solid(silver)},
	succeeded: {label: "ok", look: solid(blue)},
	failed:    {label: "failed", look: look{hue: vermilion, shape: crossGlyph{}}},
	winning:   {label: "winning path", look: look{hue: ink, shape: draw.BoxGlyph{}}},
}

func standingOf(node *results.Node) standing {
	switch {
	case node.Winning:
		return winning
	case node.Failed():
		return failed
	case node.End.Status == journal.OK:
		return succeeded
	}
	return notRun
}

// layout places each node: its depth runs to the right, and the leaves take a row each, downwards.
type layout struct {
	nodes []*results.Node
	// x, y and packed go by Row.
	x, y   []float64
	packed []bool
	rows   float64
	depth  int
	// across is the most nodes that a block has in a row.
	across int
}

func (l *layout) place(node *results.Node) {
	l.x[node.Row], l.depth = float64(node.Depth), max(l.depth, node.Depth)
	if len(node.Children) == 0 {
		l.y[node.Row] = l.rows
		l.rows++
		return
	}
	block := slices.DeleteFunc(slices.Clone(node.Children), func(n *results.Node) bool { return len(n.Children) > 0 || n.Winning })
	if len(block) > crowd {
		l.pack(block)
	}
	top, bottom := math.Inf(1), math.Inf(-1)
	for _, child := range node.Children {
		if !l.packed[child.Row] {
			l.place(child)
		}
		top, bottom = min(top, l.y[child.Row]), max(bottom, l.y[child.Row])
	}
	l.y[node.Row] = (top + bottom) / 2
}

func (l *layout) pack(block []*results.Node) {
	across := 10 * int(math.Ceil(math.Sqrt(float64(len(block)))/10))
	for i, node := range block {
		l.packed[node.Row] = true
		l.x[node.Row] = float64(node.Depth) + 0.8*float64(i%across)/float64(across)
		l.y[node.Row] = l.rows + float64(i/across)
	}
	l.rows = l.y[block[len(block)-1].Row] + 1
	l.depth, l.across = max(l.depth, block[0].Depth), max(l.across, across)
}

func tree(run *results.Run) *Figure {
	count := len(run.Nodes)
	if count == 0 {
		return nil
	}
	l := &layout{nodes: run.Nodes, x: make([]float64, count), y: make([]float64, count), packed: make([]bool, count)}
	for _, root := range run.Roots {
		l.place(root)
		l.rows += 0.5
	}
	f := newFigure("The tree of " + run.Meta.Name)
	f.Name, f.note = "tree", fmt.Sprintf("%s, to depth %d.", display.Count(count, "node"), l.depth)
	if l.across > 0 {
		f.note += " A block holds the many children of one node, in plan order."
	}
	f.height = min(640, max(200, 120+15*vg.Length(l.rows)))
	labelled := l.rows <= labelledRows && l.depth <= labelledDepth
	if labelled {
		f.height = max(200, 120+15*vg.Length(l.rows))
	}
	l.axes(f.plot, labelled)
	counts := make([]int, len(standings))
	for _, node := range run.Nodes {
		counts[standingOf(node)]++
	}
	for i, entry := range slices.Backward(standings) {
		if counts[i] > 0 {
			f.legend = append(f.legend, legendEntry{label: fmt.Sprintf("%s (%d)", entry.label, counts[i]), look: entry.look})
		}
	}
	f.paint(func(c draw.Canvas, at func(x, y float64) vg.Point) { l.draw(c, at, labelled) })
	return f
}

func (l *layout) axes(p *plot.Plot, labelled bool) {
	p.HideY()
	deepest := float64(l.depth)
	p.Y.Min, p.Y.Max = -l.rows*1.01, 1
	p.X.Min, p.X.Max = -0.02*deepest-0.05, 1.02*deepest+0.1
	if l.across > 0 {
		p.X.Max = deepest + 0.9
	}
	if labelled {
		p.X.Max = max(p.X.Max, 1.7*deepest+0.3)
	}
	p.X.Label.Text, p.X.Tick.Marker = "depth", linearTicks(0, deepest+0.01, 1, true)
}

func (l *layout) draw(c draw.Canvas, place func(x, y float64) vg.Point, labelled bool) {
	at := func(node *results.Node) vg.Point { return place(l.x[node.Row], -l.y[node.Row]) }
	cell := place(1, 0).Sub(place(0, -1))
	room := cell.Y
	if l.across > 0 {
		room = min(room, cell.X*0.8/vg.Length(l.across))
	}
	radius := min(3.5, max(1.2, min(room, cell.X)*0.4))
	var plain, won [][]vg.Point
	dots := make([][]vg.Point, len(standings))
	for _, node := range l.nodes {
		dots[standingOf(node)] = append(dots[standingOf(node)], at(node))
		if node.Parent == nil || l.x[node.Row] != float64(node.Depth) {
			continue
		}
		from, to := at(node.Parent), at(node)
		bend := to.X - min(cell.X/2, 24)
		edge := []vg.Point{from, {X: bend, Y: from.Y}, {X: bend, Y: to.Y}, to}
		if node.Winning {
			won = append(won, edge)
		} else {
			plain = append(plain, edge)
		}
	}
	strokeTogether(c, solid(silver).stroke(min(1, radius/2)), plain)
	strokeTogether(c, solid(ink).stroke(1.6), won)
	for i, points := range dots {
		size := radius
		if standing(i) == winning && cell.X > 12 {
			size = 3.5
		}
		standings[i].look.dots(c, points, size)
	}
	if labelled {
		l.label(c, at, cell.X)
	}
}

// strokeTogether draws many lines as one path, which is far quicker and smaller than a path each.
func strokeTogether(c draw.Canvas, style draw.LineStyle, lines [][]vg.Point) {
	var path vg.Path
	drawn := map[[4]int]bool{}
	for _, line := range lines {
		for i, to := range line[1:] {
			from := line[i]
			if key := [4]int{int(from.X), int(from.Y), int(to.X), int(to.Y)}; !drawn[key] {
				drawn[key] = true
				path.Move(from)
				path.Line(to)
			}
		}
	}
	c.SetLineStyle(style)
	c.Stroke(path)
}

func (l *layout) label(c draw.Canvas, at func(*results.Node) vg.Point, level vg.Length) {
	style := textStyle(9, ink)
	for _, node := range l.nodes {
		if l.packed[node.Row] {
			continue
		}
		where := at(node).Add(vg.Point{X: 7})
		room := c.Max.X - where.X
		if len(node.Children) > 0 {
			where.Y, room = where.Y+6, level-34
		}
		words := display.Join("  ", caption(node, node.OwnParams()), node.Score())
		if style.Width(words) > room && len(node.OwnParams()) > 0 {
			words = display.Join("  ", display.Params(node.OwnParams()), node.Score())
		}
		size := 120
		for size > 4 && style.Width(display.Clip(words, size)) > room {
			size = size * 9 / 10
		}
		c.FillText(style, where, display.Clip(words, size))
	}
}

func caption(node *results.Node, params []journal.Param) string {
	return display.Join(" ", node.Name(), display.Params(params))
}
