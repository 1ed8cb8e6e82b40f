package reports_test

import (
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lfbatch/lfbatch/reports"
	"github.com/lfbatch/lfbatch/reports/internal/runtest"
	"github.com/lfbatch/lfbatch/runner/journal"
)

// markup is text that means something in HTML, SVG, XML, Markdown, a spreadsheet or a terminal.
const markup = "=1+1 </script><img src=x onerror=\"window.broken=1\"> ]]> | **b** [a](b) ``` \x1b[31m \x00 \xff\xfe"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantAll(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("missing %q in:\n%s", want, text)
		}
	}
}

func read(dir, name string) string { return string(must(os.ReadFile(filepath.Join(dir, name)))) }

// folder is a test's own folder. It is kept, to look at, if LFBATCH_KEEP_REPORTS names a place.
func folder(t *testing.T) string {
	t.Helper()
	keep := os.Getenv("LFBATCH_KEEP_REPORTS")
	if keep == "" {
		return t.TempDir()
	}
	check(t, os.MkdirAll(keep, 0o755))
	return must(os.MkdirTemp(keep, filepath.Base(t.Name())+"-"))
}

// tool finds a program that `make test` installs.
func tool(t *testing.T, name string) string {
	t.Helper()
	path := must(filepath.Abs(filepath.Join("..", ".tools", name)))
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v: run `make test`, which installs it", err)
	}
	return path
}

func output(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, out)
	}
	return string(out)
}

type writable interface {
	Write(io.Writer, reports.Format) error
}

func written(t *testing.T, result writable, format reports.Format) string {
	t.Helper()
	var out strings.Builder
	check(t, result.Write(&out, format))
	return out.String()
}

func measured(random *rand.Rand, metric string, value float64) journal.End {
	return journal.End{
		Metrics: journal.Metrics{metric: journal.Number(math.Round(value*100) / 100)},
		Restore: new(time.Duration(18e6 + 4e6*random.ExpFloat64())), Steps: new(time.Duration(value * 1e6)),
		Memory: new(int64(9e5 + 3e5*random.Float64())),
	}
}

// contest is a run in which three plans are tried, one is thrown out, and the winner is confirmed. Its children
// start out of plan order.
func contest(t *testing.T, meta journal.Meta) string {
	t.Helper()
	dir, random := folder(t), rand.New(rand.NewPCG(1, 2))
	run := runtest.New(dir, meta)
	root := run.Root(-1, 0).End(journal.End{Memory: new(int64(310e6)), Stdout: "ready\n"})
	run.Add(&journal.Snapshot{Node: root.Node, Pause: 40 * time.Millisecond, Elapsed: time.Second, Pages: 75000, Bytes: 307e6})
	plans, times := []string{"rewrite-query", "add-index", "drop-column"}, []float64{210.5, 12.25, 3}
	for _, i := range []int{2, 0, 1} {
		node := root.Fork("try", i, runtest.Param("plan", plans[i]))
		end := measured(random, "query_ms", times[i])
		run.Add(&journal.Step{Node: node.Node, Phase: "steps", Verb: "send", Attempt: 1, Command: journal.Text("apply " + plans[i]), Status: journal.OK})
		if i == 2 {
			end.Status, end.Error = journal.Failed, "judge: exit code 1"
			run.Add(&journal.Step{
				Node: node.Node, Phase: "judge", Verb: "run", Attempt: 1, Command: "python3 check.py", Status: journal.Failed,
				ExitCode: new(1), Duration: 80 * time.Millisecond, Stderr: "wrong answer: 0 rows\n",
			})
		}
		node.End(end)
		run.Add(&journal.Selection{Node: node.Node, Selected: i == 1, Metric: "query_ms", Better: "lower"})
		for j := 0; i == 1 && j < 11; j++ {
			node.Fork("confirm", j).End(measured(random, "query_ms", 12+random.NormFloat64()))
		}
	}
	run.Add(&journal.Best{Node: "root/try-1"})
	check(t, run.Finish(journal.OK))
	return dir
}

// awkward is a run that was cut off, with markup wherever text goes and with every odd kind of value.
func awkward(t *testing.T) string {
	t.Helper()
	dir := folder(t)
	run := runtest.New(dir, journal.Meta{
		Name: "odd <b>job</b>", Description: markup, Set: map[string]string{"v": markup},
		Plots:  []journal.Plot{{Name: "../<b>", Title: markup, Kind: "bar", X: "text", Y: "count", By: "text"}},
		Checks: []journal.Check{{Name: markup, Column: "count", Max: new(1.0)}},
	})
	root := run.Root(-1, 0).End(journal.End{})
	number := func(text string) journal.Value { return journal.Value{Text: text, Number: true} }
	for i, ratio := range []string{"NaN", "-Inf", "1e-5"} {
		node := root.Fork("odd", i,
			journal.Param{Name: "text", Value: journal.Value{Text: []string{markup, "", "'quoted\r\n"}[i]}},
			journal.Param{Name: "version", Value: number([]string{"3.10", "007", "0x10"}[i])},
			journal.Param{Name: "mixed", Value: journal.Value{Text: []string{"-1", "3.10", "no"}[i], Number: i < 2}},
		)
		run.Add(
			&journal.Step{Node: node.Node, Phase: "steps", Verb: "run", Attempt: 1, Command: markup, Status: journal.Failed, Stdout: markup, At: node.At},
			&journal.Step{Node: node.Node, Index: 1, Phase: "steps", Verb: "checkpoint", Attempt: 1, Checkpoint: "before", Status: journal.OK},
			&journal.Sample{Node: node.Node, Elapsed: time.Millisecond, Metrics: journal.Metrics{"loss": number(ratio)}},
			&journal.Sample{Node: node.Node, Elapsed: time.Second, Memory: new(int64(0))},
		)
		node.End(journal.End{Status: journal.Failed, Error: markup, Stdout: markup, Metrics: journal.Metrics{
			"ratio": number(ratio), "count": number(fmt.Sprint(1<<53 + 1 + i)), "hash": number("98765432109876543210"),
		}})
		run.Add(
			&journal.Snapshot{Node: node.Node, Checkpoint: "before", Pause: 7 * time.Millisecond},
			&journal.Snapshot{Node: node.Node, Checkpoint: "1", Pause: 9 * time.Millisecond},
		)
	}
	root.Fork("odd", 3)
	run.Add(&journal.Best{Node: "root/odd-0"})
	check(t, run.Abandon())
	return dir
}

// search is a run in which each level has some children, of which the best goes on.
func search(t *testing.T, depth, width int) string {
	t.Helper()
	dir, random := folder(t), rand.New(rand.NewPCG(3, 4))
	run := runtest.New(dir, journal.Meta{Name: "search"})
	best := run.Root(-1, 0).End(journal.End{})
	for level := range depth {
		parent, chosen := best, random.IntN(width)
		for i := range width {
			end := measured(random, "score", float64(level)+random.Float64())
			if i != chosen && random.IntN(8) == 0 {
				end.Status, end.Error = journal.Failed, "exit code 1"
			}
			end.Stdout = journal.Text(strings.Repeat("some output\n", 20))
			node := parent.Fork("act", i, runtest.Param("edit", fmt.Sprint("line-", random.IntN(99)))).End(end)
			run.Add(&journal.Selection{Node: node.Node, Selected: i == chosen, Metric: "score", Better: "higher"})
			if i == chosen {
				best = node
			}
		}
	}
	run.Add(&journal.Best{Node: best.Node, Reason: "goal reached"})
	check(t, run.Finish(journal.OK))
	return dir
}
