package main

import (
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/lfbatch/lfbatch/sandbox/client"
)

// absent stands in a cell for what is not there, or was not measured.
const absent = "-"

func sizeCell(size *int64) string {
	if size == nil {
		return absent
	}
	return humanize.Bytes(uint64(max(*size, 0)))
}

func millisecondCell(ms float64) string { return strconv.FormatFloat(ms, 'f', -1, 64) }

func boxLabel(box client.Sandbox) string { return cmp.Or(box.Name, box.ID) }

// boxCells are the processes, the memory and a note.
func boxCells(box client.Sandbox) []string {
	processes := absent
	if box.Processes != nil {
		processes = strconv.Itoa(*box.Processes)
	}
	note, _, _ := strings.Cut(box.Error, "\n")
	if note == "" && box.ExitCode != nil {
		note = fmt.Sprintf("the main process exited with %d", *box.ExitCode)
	}
	return []string{processes, sizeCell(box.Memory), note}
}

type listVerb struct{ tableFlags }

func (v *listVerb) Run(ctx context.Context, c *client.Client) error {
	boxes, err := c.List(ctx)
	if err != nil {
		return err
	}
	labels := map[string]string{}
	var rows [][]string
	for _, box := range boxes {
		labels[box.ID] = boxLabel(box)
		row := []string{box.ID, cmp.Or(box.Name, absent), string(box.State), cmp.Or(labels[box.Parent], box.Parent, absent), strconv.Itoa(box.Depth)}
		rows = append(rows, append(row, boxCells(box)...))
	}
	return v.print(boxes, []string{"ID", "NAME", "STATE", "PARENT", "DEPTH", "PROCESSES", "MEMORY", "NOTE"}, rows)
}

type familyVerb struct{ tableFlags }

func (v *familyVerb) Run(ctx context.Context, c *client.Client) error {
	boxes, err := c.Tree(ctx)
	if err != nil {
		return err
	}
	youngest := map[string]string{}
	for _, box := range boxes {
		youngest[box.Parent] = box.ID
	}
	indents := map[string]string{}
	var rows [][]string
	for _, box := range boxes {
		branch, below := "├─ ", "│  "
		if box.Parent == "" {
			branch, below = "", ""
		} else if youngest[box.Parent] == box.ID {
			branch, below = "└─ ", "   "
		}
		indents[box.ID] = indents[box.Parent] + below
		rows = append(rows, append([]string{indents[box.Parent] + branch + boxLabel(box), box.ID, string(box.State)}, boxCells(box)...))
	}
	return v.print(boxes, []string{"SANDBOX", "ID", "STATE", "PROCESSES", "MEMORY", "NOTE"}, rows)
}

type snapshotsVerb struct {
	sandboxArg
	tableFlags
}

func costCells(cost *client.Cost) []string {
	if cost == nil {
		return []string{absent, absent, absent}
	}
	return []string{millisecondCell(cost.PauseMS), strconv.FormatInt(cost.Pages, 10), sizeCell(&cost.Bytes)}
}

func (v *snapshotsVerb) Run(ctx context.Context, c *client.Client) error {
	snapshots, err := c.Snapshots(ctx, v.Sandbox)
	if err != nil {
		return err
	}
	var rows [][]string
	for _, s := range snapshots {
		row := []string{s.ID, cmp.Or(s.Name, absent), string(s.State), s.Created.Local().Format(time.DateTime)}
		rows = append(rows, append(append(row, costCells(s.Cost)...), s.Error))
	}
	return v.print(snapshots, []string{"ID", "NAME", "STATE", "TAKEN", "PAUSE_MS", "PAGES", "ADDS", "NOTE"}, rows)
}

type statsVerb struct {
	sandboxArg
	CSV bool `name:"csv" help:"Print the timings as CSV."`
	tableFlags
}

func (v *statsVerb) Run(ctx context.Context, c *client.Client) error {
	stats, err := c.Stats(ctx, v.Sandbox)
	switch {
	case err != nil:
		return err
	case v.JSON:
		return printJSON(stats)
	case v.CSV:
		return writeTimings(stats)
	}
	cells := boxCells(stats.Sandbox)
	facts := [][]string{{"state", strings.TrimSuffix(string(stats.Sandbox.State)+": "+cells[2], ": ")}}
	if u := stats.Usage; u != nil {
		facts = append(facts, [][]string{
			{"processes", cells[0]}, {"memory", cells[1]}, {"  peak", sizeCell(u.Peak)}, {"  own pages", sizeCell(&u.Anon)},
			{"  kernel", sizeCell(u.Kernel)}, {"shared memory", sizeCell(&u.Shared)}, {"disk", sizeCell(&u.Disk)},
			{"cpu", millisecondCell(u.CPUMS) + " ms"},
		}...)
	}
	if err := v.print(nil, []string{"sandbox", boxLabel(stats.Sandbox)}, facts); err != nil {
		return err
	}
	var rows [][]string
	for _, t := range stats.Timings {
		rows = append(rows, append([]string{t.Operation, t.Started.Local().Format(time.DateTime), millisecondCell(t.DurationMS)}, costCells(t.Cost)...))
	}
	fmt.Println()
	return v.print(nil, []string{"OPERATION", "STARTED", "MS", "PAUSE_MS", "PAGES", "ADDS"}, rows)
}

func writeTimings(stats client.Stats) error {
	rows := [][]string{{"sandbox", "operation", "started_at", "duration_ms", "pause_ms", "snapshot_pages", "snapshot_bytes"}}
	for _, t := range stats.Timings {
		cost := make([]string, 3)
		if t.Cost != nil {
			cost = append(costCells(t.Cost)[:2], strconv.FormatInt(t.Cost.Bytes, 10))
		}
		rows = append(rows, append([]string{stats.Sandbox.ID, t.Operation, t.Started.Format(time.RFC3339Nano), millisecondCell(t.DurationMS)}, cost...))
	}
	return csv.NewWriter(os.Stdout).WriteAll(rows)
}

type statusVerb struct{ tableFlags }

func (v *statusVerb) Run(ctx context.Context, c *client.Client) error {
	s, err := c.Status(ctx)
	if err != nil {
		return err
	}
	return v.print(s, []string{"daemon", fmt.Sprintf("lfbatch %s, since %s", s.Version, s.Started.Local().Format(time.DateTime))}, [][]string{
		{"machine", fmt.Sprintf("Linux %s, CRIU %s, cgroup %s", s.Kernel, s.CRIU, s.Cgroup)},
		{"sandboxes", fmt.Sprintf("%d running, %d frozen, %d stopped, %d lost; %d may run at once", s.Running, s.Frozen, s.Stopped, s.Lost, s.MaxSandboxes)},
		{"snapshots", strconv.Itoa(s.Snapshots)},
		{"memory", fmt.Sprintf("%s in all, %s available", sizeCell(&s.Memory), sizeCell(&s.Available))},
	})
}
