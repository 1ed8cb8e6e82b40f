//go:build linux

package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

const (
	manualPage = "docs/performance.md"
	plotsDir   = "bench/results"
)

// sample is repeated measurements. What is computed from an empty one is NaN, which meets no target.
type sample []float64

func (s sample) median() float64 {
	if len(s) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[len(s)/2] + sorted[(len(s)-1)/2]) / 2
}

func (s sample) highest() float64 {
	if len(s) == 0 {
		return math.NaN()
	}
	return slices.Max(s)
}

// unit is how a figure is shown.
type unit struct {
	suffix string
	size   float64
}

var (
	count  = unit{"", 1}
	times  = unit{"×", 1}
	millis = unit{" ms", 1}
	secs   = unit{" s", 1}
	mb     = unit{" MB", 1e6}
	gib    = unit{" GiB", 1 << 30}
)

func (u unit) number(value float64) string {
	value /= u.size
	if math.Abs(value) >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}

// figure is one line of a table: the median of a sample, its range, and perhaps a target for the median.
type figure struct {
	what   string
	values sample
	unit   unit
	// bound is in the unit, and zero for no target.
	bound     float64
	isFloor   bool
	published string
}

func measured(what string, u unit, values ...float64) figure {
	return figure{what: what, values: values, unit: u}
}

func (f figure) atMost(bound float64) figure {
	f.bound = bound
	return f
}

func (f figure) atLeast(bound float64) figure {
	f.bound, f.isFloor = bound, true
	return f
}

// beside adds what others have published, from other hardware.
func (f figure) beside(published string) figure {
	f.published = published
	return f
}

func (f figure) missed() bool {
	value := f.values.median() / f.unit.size
	met := value <= f.bound
	if f.isFloor {
		met = value >= f.bound
	}
	return f.bound != 0 && !met
}

var header = []string{"what", "median", "range", "target", "published, other hardware"}

func (f figure) cells() []string {
	var spread, target string
	if len(f.values) > 1 {
		spread = fmt.Sprintf("%s to %s (n=%d)", f.unit.number(slices.Min(f.values)), f.unit.number(slices.Max(f.values)), len(f.values))
	}
	if f.bound != 0 {
		sign := map[bool]string{false: "≤", true: "≥"}[f.isFloor]
		verdict := map[bool]string{false: "met", true: "MISSED"}[f.missed()]
		target = fmt.Sprintf("%s %g%s: %s", sign, f.bound, f.unit.suffix, verdict)
	}
	return []string{f.what, f.unit.number(f.values.median()) + f.unit.suffix, spread, target, f.published}
}

// rows leaves the last column out where nothing was published.
func rows(figures []figure) [][]string {
	columns := len(header)
	if !slices.ContainsFunc(figures, func(f figure) bool { return f.published != "" }) {
		columns--
	}
	all := [][]string{header[:columns]}
	for _, f := range figures {
		all = append(all, f.cells()[:columns])
	}
	return all
}

func printFigures(figures []figure) {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows(figures) {
		fmt.Fprintln(w, " ", strings.Join(row, "\t"))
	}
	w.Flush()
}

// publishFigures replaces the table that follows the benchmark's mark in the manual.
func (b *bench) publishFigures(name string, figures []figure) {
	if !b.publish {
		return
	}
	page, err := os.ReadFile(manualPage)
	mark := "<!-- bench: " + name + " -->\n"
	before, rest, found := strings.Cut(string(page), mark)
	if err != nil || !found {
		b.fail(fmt.Errorf("%s has no line %s", manualPage, mark))
		return
	}
	for strings.HasPrefix(rest, "|") {
		_, rest, _ = strings.Cut(rest, "\n")
	}
	var table strings.Builder
	for i, row := range rows(figures) {
		table.WriteString("| " + strings.Join(row, " | ") + " |\n")
		if i == 0 {
			table.WriteString(strings.Repeat("|---", len(row)) + "|\n")
		}
	}
	b.fail(os.WriteFile(manualPage, []byte(before+mark+table.String()+rest), 0o644))
}

// publishPlots copies plots from a run folder.
func (b *bench) publishPlots(r result, names ...string) {
	for _, name := range names {
		if b.publish && b.err == nil {
			picture, err := os.ReadFile(filepath.Join(r.dir, "plots", name+".png"))
			b.fail(err)
			b.fail(os.WriteFile(filepath.Join(plotsDir, name+".png"), picture, 0o644))
		}
	}
}
