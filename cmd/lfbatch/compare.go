package main

import "github.com/lfbatch/lfbatch/reports"

// verdictFlags is embedded in the commands that look for regressions.
type verdictFlags struct {
	Format reports.Format `help:"Print the verdicts as: ${enum}." enum:"text,markdown,json,junit" default:"text"`
	tableFlags
}

type compareCommand struct {
	Old string `arg:"" help:"The folder of the run to compare against."`
	New string `arg:"" help:"The folder of the run to judge."`
	verdictFlags
}

func (c *compareCommand) Run() error {
	comparison, err := reports.Compare(c.Old, c.New)
	if err != nil {
		return readingFailure(err)
	}
	return printVerdict(comparison.Write, c.format(c.Format), comparison.Regressed())
}
