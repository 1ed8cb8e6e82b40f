package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/lfbatch/lfbatch/sandbox"
)

func (c *diffCommand) Run(ctx context.Context, g *globals) error {
	if c.Patch && c.JSON {
		return exitWith(exitUsage, errors.New("--patch and --json cannot be used together"))
	}
	after, err := findSaved(c.Dir, c.Node)
	if err != nil {
		return err
	}
	before, err := findSaved(c.Dir, cmp.Or(c.Against, after.Root))
	if err != nil {
		return err
	}
	comparison := sandbox.Comparison{Old: before.ID, New: after.ID, Path: c.Path}
	if c.Patch {
		comparison.Patch = os.Stdout
	}
	return withEngine(ctx, g, func(engine *sandbox.Engine) error {
		changes, err := engine.Diff(ctx, comparison)
		if errors.Is(err, sandbox.ErrNoPath) {
			return exitWith(exitUsage, err)
		} else if err != nil {
			return err
		}
		return c.show(changes)
	})
}

func (c *diffCommand) show(changes []sandbox.Change) error {
	var rows [][]string
	for _, change := range changes {
		rows = append(rows, []string{change.Kind, change.Path, describeFile(change.Old), describeFile(change.New)})
		if c.Patch && !change.Patched && cmp.Or(change.New, change.Old).Type != "folder" {
			fmt.Fprintf(os.Stderr, "lfbatch: the patch leaves out %s: git cannot carry that change\n", printable(change.Path))
		}
	}
	switch {
	case len(changes) == 0 && !c.JSON:
		fmt.Fprintln(os.Stderr, "No file differs.")
		return nil
	case c.Patch:
		return nil
	}
	return c.print(changes, []string{"CHANGE", "PATH", "BEFORE", "AFTER"}, rows)
}

func describeFile(state *sandbox.FileState) string {
	switch {
	case state == nil:
		return "-"
	case state.Type == "link":
		return "link to " + state.Target
	}
	words := []string{state.Type, state.Mode}
	if state.Size != nil {
		words[0] = humanize.IBytes(uint64(*state.Size))
	}
	if state.Owner != "0:0" {
		words = append(words, state.Owner)
	}
	return strings.Join(words, " ")
}
