package main

import (
	"os"

	"github.com/lfbatch/lfbatch/reports"
)

type treeCommand struct {
	Dir  string `arg:"" name:"run" help:"The run's folder."`
	Node string `arg:"" optional:"" help:"Show only the path to this node, or to \"best\", and what lies under it."`
	tableFlags
}

func (c *treeCommand) Run() error {
	return readingFailure(reports.WriteTree(os.Stdout, c.Dir, c.Node, c.format(reports.Text)))
}
