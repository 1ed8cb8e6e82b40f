// Command history times `lfbatch history` on 100 and on 1,000 made-up runs, and prints the second time over the first.
package main

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/lfbatch/lfbatch/reports"
	"github.com/lfbatch/lfbatch/runner/journal"
)

const (
	few, many      = 100, 1000
	trials, series = 8, 20
	repeats        = 5
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "history:", err)
		os.Exit(1)
	}
}

func run() error {
	dir, err := os.MkdirTemp("", "lfbatch-history-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	short, err := measure(dir, few)
	if err != nil {
		return err
	}
	long, err := measure(dir, many)
	if err != nil {
		return err
	}
	fmt.Println(float64(long) / float64(short))
	return nil
}

// measure returns the shortest of several times, which is the one least disturbed by the rest of the machine.
func measure(parent string, nights int) (time.Duration, error) {
	dir := filepath.Join(parent, fmt.Sprint(nights))
	random := rand.New(rand.NewPCG(1, 1))
	for night := range nights {
		if err := writeNight(dir, night, random); err != nil {
			return 0, err
		}
	}
	shortest := time.Duration(math.MaxInt64)
	for range repeats {
		runtime.GC()
		start := time.Now()
		if _, err := reports.BuildHistory(dir, reports.HistoryOptions{Out: dir + "-site"}); err != nil {
			return 0, err
		}
		shortest = min(shortest, time.Since(start))
	}
	return shortest, nil
}

// writeNight writes a run with 3% noise, whose level steps up or down every 40 nights.
func writeNight(dir string, night int, random *rand.Rand) error {
	id := fmt.Sprintf("%08x", night)
	writer, err := journal.Create(filepath.Join(dir, id), journal.Meta{
		ID: id, Name: "nightly", Commit: id, StartedAt: time.Date(2024, 1, 1+night, 2, 0, 0, 0, time.UTC),
		Checks: []journal.Check{{Column: "query_ms", Better: "lower", Threshold: 0.1}},
	}, nil)
	if err != nil {
		return err
	}
	level := 100 + 20*float64(night/40%2)
	var records []journal.Record
	for trial := range trials {
		root := fmt.Sprint("root-", trial)
		records = append(records, &journal.Start{Node: root, Group: "root", Trial: trial, Index: trial}, &journal.End{Node: root, Status: journal.OK})
		for i := range series {
			node, params := fmt.Sprint(root, "/work-", i), []journal.Param{{Name: "case", Value: journal.Number(float64(i))}}
			metrics := journal.Metrics{"query_ms": journal.Number(level * (1 + 0.03*random.NormFloat64()))}
			records = append(records,
				&journal.Start{Node: node, Parent: root, Group: "work", Depth: 1, Trial: trial, Index: i, Params: params},
				&journal.End{Node: node, Status: journal.OK, Metrics: metrics})
		}
	}
	for _, record := range append(records, &journal.Finish{Status: journal.OK}) {
		err = errors.Join(err, writer.Append(record))
	}
	return errors.Join(err, writer.Close())
}
