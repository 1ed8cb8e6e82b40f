package main

import (
	"os"

	"github.com/lfbatch/lfbatch/reports"
	"github.com/lfbatch/lfbatch/runner/journal"
)

type logsCommand struct {
	Dir  string          `arg:"" name:"run" help:"The run's folder."`
	Node string          `arg:"" help:"A node's path, or \"best\"."`
	Raw  *journal.Stream `help:"Print one log byte for byte: main or steps." enum:"main,steps" placeholder:"LOG"`
	tableFlags
}

func (c *logsCommand) Run() error {
	if c.Raw != nil {
		return readingFailure(reports.CopyLog(os.Stdout, c.Dir, c.Node, *c.Raw))
	}
	return readingFailure(reports.WriteLogs(os.Stdout, c.Dir, c.Node, c.format(reports.Text)))
}
