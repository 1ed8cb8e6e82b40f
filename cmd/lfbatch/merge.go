package main

import "github.com/lfbatch/lfbatch/runner"

type mergeCommand struct {
	Dirs         []string `arg:"" name:"run" help:"The folder of each shard."`
	Out          string   `required:"" help:"The folder for the whole run." placeholder:"DIR"`
	AllowChanges bool     `help:"Merge although the shards had different input files."`
	summaryFlags
}

func (c *mergeCommand) Run() error {
	merged, err := runner.Merge(c.Dirs, c.Out, c.AllowChanges)
	if err != nil {
		return runFailure(err)
	}
	return c.summarize(c.Out, merged.Status, nil, merged.HandOver)
}
